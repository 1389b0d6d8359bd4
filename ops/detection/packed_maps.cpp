// _pack_maps and _group_norm_regions, which let a head take several levels in one launch.

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/host.h"
#include "ops/detection/operators.h"

namespace sceneops {
namespace detection_ops {
namespace {

constexpr auto kNhwc = at::MemoryFormat::ChannelsLast;

// The height and width that hold the regions.
std::array<c10::SymInt, 2> extent_of(c10::SymIntArrayRef regions) {
  std::array<c10::SymInt, 2> extent;
  for (size_t i = 0; i < regions.size(); i += kRegionNumbers) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const c10::SymInt end = regions[i + axis] + regions[i + 2 + axis];
      extent[axis] = i == 0 ? end : extent[axis].max(end);
    }
  }
  return extent;
}

at::Tensor allocate_nhwc(c10::SymIntArrayRef sizes, const at::Tensor& like) {
  return at::empty_symint(sizes, like.options(), kNhwc);
}

Packing packing_of(const at::Tensor& packed, c10::SymIntArrayRef regions) {
  Packing packing{.dtype = dtype_of(packed),
                  .images = packed.size(0),
                  .channels = static_cast<int>(packed.size(1)),
                  .height = static_cast<int>(packed.size(2)),
                  .width = static_cast<int>(packed.size(3)),
                  .region_count = static_cast<int>(regions.size() / kRegionNumbers),
                  .regions = {}};
  for (int i = 0; i < packing.region_count; ++i) packing.regions[i] = region_of(regions, i);
  return packing;
}

double lowest_of(at::ScalarType type) {
  if (type == at::kHalf) return std::numeric_limits<at::Half>::lowest();
  if (type == at::kBFloat16) return std::numeric_limits<at::BFloat16>::lowest();
  return type == at::kFloat ? std::numeric_limits<float>::lowest()
                            : std::numeric_limits<double>::lowest();
}

std::tuple<at::Tensor, at::Tensor> pack_kernel(at::TensorList maps, c10::SymIntArrayRef regions) {
  const ArgumentChecker check("_pack_maps");
  check_maps(check, "maps", maps);
  check_regions(check, regions, maps.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    check.require(std::ranges::equal(regions.slice(i * kRegionNumbers + 2, 2),
                                     maps[i].sym_sizes().slice(2), are_equal),
                  "regions", regions, "have the size of each map, such as ", maps[i].sym_sizes());
  }
  const at::Tensor& first = maps[0];
  const auto [height, width] = extent_of(regions);
  const c10::SymDimVector sizes{first.sym_size(0), first.sym_size(1), height, width};
  check_values(check, "regions", sizes);
  check.result_fits("regions", regions, sizes, 2 * first.element_size(), first.device());
  const at::Tensor packed = allocate_nhwc(sizes, first);
  const at::Tensor residual = allocate_nhwc(sizes, first);
  if (first.is_meta() || packed.numel() == 0) return {packed, residual};

  const at::ScalarType type = kernel_type(first);
  const OutputBuffer values(packed, type, kNhwc);
  const OutputBuffer gaps(residual, type, kNhwc);
  PackParams params{packing_of(values.tensor(), regions), address<void>(values.tensor()),
                    address<void>(gaps.tensor()), lowest_of(first.scalar_type())};
  std::vector<at::Tensor> sources(maps.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    sources[i] = contiguous_as(maps[i], type, kNhwc);
    params.maps[i] = address<void>(sources[i]);
  }
  on_device(first.device(), [&](auto device) { pack_regions(device, params); });
  values.copy_back();
  gaps.copy_back();
  return {packed, residual};
}

at::Tensor group_norm_kernel(const at::Tensor& input, c10::SymIntArrayRef regions, int64_t groups,
                             const at::Tensor& weight, const at::Tensor& bias, double epsilon) {
  const ArgumentChecker check("_group_norm_regions");
  check_map(check, "input", input);
  const size_t count = std::clamp<size_t>(regions.size() / kRegionNumbers, 1, kMaxLevels);
  check_regions(check, regions, count);
  for (size_t i = 0; i < count; ++i) check_region_fits(check, regions, i, input);
  check.between("groups", groups, 1, kMaxValues);
  check.require(are_equal(input.sym_size(1) % groups, 0), "groups", groups,
                "divide the channels of input, ", input.sym_size(1));
  check_bias(check, "weight", weight, input);
  check_bias(check, "bias", bias, input);
  at::Tensor output = allocate_nhwc(input.sym_sizes(), input);
  if (input.is_meta() || output.numel() == 0) return output;

  const at::Tensor values = contiguous_as(input, kernel_type(input), kNhwc);
  const at::Tensor factors = bias_for(weight, input);
  const at::Tensor terms = bias_for(bias, input);
  const OutputBuffer result(output, values.scalar_type(), kNhwc);
  const GroupNormParams params{packing_of(values, regions),
                               address<void>(values),
                               address<void>(result.tensor()),
                               static_cast<int>(groups),
                               address<void>(factors),
                               address<void>(terms),
                               epsilon};
  on_device(input.device(), [&](auto device) { normalize_groups(device, params); });
  result.copy_back();
  return output;
}

}  // namespace

std::tuple<at::Tensor, at::Tensor> pack_maps(at::TensorList maps, c10::SymIntArrayRef regions) {
  return call<pack_maps>(maps, regions);
}

at::Tensor group_norm_regions(const at::Tensor& input, c10::SymIntArrayRef regions, int64_t groups,
                              const at::Tensor& weight, const at::Tensor& bias, double epsilon) {
  return call<group_norm_regions>(input, regions, groups, weight, bias, epsilon);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::pack_maps> implementation() {
  return {.kernel = detection_ops::pack_kernel,
          .autograd = inference_only<detection_ops::pack_maps>};
}

template <>
Implementation<detection_ops::group_norm_regions> implementation() {
  return {.kernel = detection_ops::group_norm_kernel,
          .autograd = inference_only<detection_ops::group_norm_regions>};
}

}  // namespace sceneops
