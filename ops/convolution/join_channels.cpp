#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/operator.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/joining.h"

namespace sceneops {
namespace convolution_ops {
namespace {

at::Tensor join_channels_kernel(at::TensorList maps, at::ScalarType dtype, int64_t multiple,
                                const std::optional<at::Tensor>& bias, double negative_slope,
                                at::OptionalIntArrayRef upscales) {
  const ArgumentChecker check("_join_channels");
  check.require(!maps.empty(), "maps", "none", "hold a tensor");
  check.require(!upscales || upscales->size() == maps.size(), "upscales",
                upscales.value_or(at::IntArrayRef()), "have a factor for each map");
  check_options(check, dtype, multiple);
  const auto upscale_of = [&](size_t index) { return upscales ? (*upscales)[index] : 1; };

  MapSizes sizes;
  for (size_t index = 0; index < maps.size(); ++index) {
    const at::Tensor& map = maps[index];
    const int64_t upscale = upscale_of(index);
    check_map(check, "maps", map, "the first", maps[0]);
    check.between("upscales", upscale, 1, kMostUpscale);
    check.require(are_equal(map.sym_size(1) % (upscale * upscale), 0), "maps", map.sym_sizes(),
                  "have channels for ", upscale, " by ", upscale, " pixels");
    const c10::SymInt height = map.sym_size(2) * upscale;
    const c10::SymInt width = map.sym_size(3) * upscale;
    if (index == 0) sizes = {map.sym_size(0), 0, height, width};
    check.require(are_equal(map.sym_size(0), sizes[0]) && are_equal(height, sizes[2]) &&
                      are_equal(width, sizes[3]),
                  "maps", map.sym_sizes(), "agree in N, H and W with the first, ",
                  maps[0].sym_sizes());
    sizes[1] += map.sym_size(1) / (upscale * upscale);
  }
  if (bias) {
    check.require(bias->dim() == 1 && is_at_least(sizes[1] - bias->sym_size(0), 0), "bias",
                  bias->sym_sizes(), "be a vector of at most ", sizes[1], " values");
    check.floating("bias", *bias);
    check.same_device("bias", *bias, "maps", maps[0]);
  }
  sizes[1] = (sizes[1] + (multiple - 1)) / multiple * multiple;
  check_row_size(check, "maps", sizes);
  at::Tensor output = allocate_map(sizes, dtype, maps[0]);
  if (output.is_meta()) return output;

  std::vector<Piece> pieces;
  for (size_t index = 0; index < maps.size(); ++index) {
    const int64_t upscale = upscale_of(index);
    pieces.push_back({maps[index], maps[index].size(1) / (upscale * upscale), upscale});
  }
  join_into(output, std::move(pieces),
            bias ? Finish{bias->size(0), *bias, {}, negative_slope} : Finish{});
  return output;
}

}  // namespace
}  // namespace convolution_ops

at::Tensor _join_channels(at::TensorList maps, at::ScalarType dtype, int64_t multiple,
                          const std::optional<at::Tensor>& bias, double negative_slope,
                          at::OptionalIntArrayRef upscales) {
  return call<_join_channels>(maps, dtype, multiple, bias, negative_slope, upscales);
}

template <>
Implementation<_join_channels> implementation() {
  return {.kernel = convolution_ops::join_channels_kernel,
          .autograd = inference_only<_join_channels>};
}

}  // namespace sceneops
