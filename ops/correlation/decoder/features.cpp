// _sum_slices and _unit_features, the decoder's operators on feature maps.

#include <ATen/ops/empty_strided.h>

#include <vector>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/decoder/decoder.h"
#include "ops/correlation/decoder/feature_kernels.h"

namespace sceneops {
namespace correlation_ops {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

// With the images and pixels of `like`.
at::Tensor allocate_features(const at::Tensor& like, const c10::SymInt& channels,
                             at::ScalarType type) {
  const c10::SymInt height = like.sym_size(2);
  const c10::SymInt width = like.sym_size(3);
  return at::empty_strided_symint({like.sym_size(0), channels, height, width},
                                  {height * width * channels, 1, width * channels, channels},
                                  like.options().dtype(type));
}

bool holds_packs(const void* array, int64_t channels) {
  return reinterpret_cast<uintptr_t>(array) % kPackAlignment == 0 && channels % kPackWidth == 0;
}

void check_slices(at::TensorList maps, int64_t start, const at::Tensor& bias,
                  const at::Tensor& residual) {
  const ArgumentChecker check("_sum_slices");
  check.between("the number of maps", std::ssize(maps), 1, kMaxSlices);
  check.require(bias.dim() == 3 && are_equal(bias.sym_size(1) * bias.sym_size(2), 1), "bias",
                bias.sym_sizes(), "have the shape (C, 1, 1)");
  check.between("start", start, 0, kMaxExtent);
  const at::Tensor& first = maps.front();
  for (const at::Tensor& map : maps) {
    check_features(check, "maps", map);
    check.same_dtype_and_device("maps", map, "the first", first);
    check.shape("maps", map,
                {first.sym_size(0), map.sym_size(1), first.sym_size(2), first.sym_size(3)},
                "the first but for its channels");
    check.require(is_at_least(map.sym_size(1) - bias.sym_size(0), start), "maps", map.sym_sizes(),
                  "have at least start + len(bias) channels");
  }
  check.same_device("bias", bias, "maps", first);
  check.require_dtype(
      bias.scalar_type() == first.scalar_type() || bias.scalar_type() == opmath_type(first), "bias",
      bias, "have the dtype of maps, or float32 for half types");
  if (residual.defined()) {
    check.shape("residual", residual,
                {first.sym_size(0), bias.sym_size(0), first.sym_size(2), first.sym_size(3)},
                "the result");
    check.same_dtype_and_device("residual", residual, "bias", bias);
  }
}

at::Tensor sum_slices_kernel(at::TensorList maps, int64_t start, const at::Tensor& bias,
                             const std::optional<at::Tensor>& residual, double negative_slope) {
  at::Tensor addend = residual.value_or(at::Tensor());
  check_slices(maps, start, bias, addend);
  at::Tensor result = allocate_features(maps.front(), bias.sym_size(0), bias.scalar_type());
  if (result.is_meta() || result.numel() == 0) return result;

  const at::ScalarType type = kernel_type(maps.front());
  const at::Tensor shifts = contiguous_as(bias, kernel_type(bias));
  if (addend.defined()) addend = addend.to(shifts.scalar_type());
  const OutputBuffer buffer(result, shifts.scalar_type(), kChannelsLast);
  SumSlicesParams params{};
  params.widens = shifts.scalar_type() != type;
  params.bias = address<void>(shifts);
  params.is_packed = !params.widens && !addend.defined() && holds_packs(params.bias, bias.size(0));
  params.residual = accessor_of(addend);
  params.negative_slope = negative_slope;
  params.sizes = sizes_of(result);
  params.result = address<void>(buffer.tensor());
  std::vector<at::Tensor> dense;
  for (const at::Tensor& map : maps) {
    const at::Tensor& own = dense.emplace_back(contiguous_as(map, type, kChannelsLast));
    char* const slice = address<char>(own) + start * own.element_size();
    params.dtype = dtype_of(own);
    params.is_packed &= holds_packs(slice, own.size(1));
    params.slices[params.count] = slice;
    params.pixel_strides[params.count++] = own.size(1);
  }
  on_device(result.device(), [&](auto device) { write_sums(device, params); });
  buffer.copy_back();
  return result;
}

// The sum over each image of dense, channels-last features: of chunks, then of their sums.
at::Tensor sum_pixels(const auto& device, const at::Tensor& features) {
  const auto [images, channels, height, width] = sizes_of(features);
  at::Tensor terms = features;
  int64_t pixels = height * width;
  do {
    void* const source = address<void>(terms);
    ChunkSumsParams params{
        dtype_of(terms), holds_packs(source, channels), images, pixels, channels, source, nullptr};
    pixels = params.chunks();
    const at::Tensor sums = allocate({images, pixels, channels}, opmath_type(terms), terms);
    params.sums = address<void>(sums);
    sum_chunks(device, params);
    terms = sums;
  } while (pixels > 1);
  return terms;
}

at::Tensor unit_features_kernel(const at::Tensor& features, const at::Tensor& flow,
                                double mask_threshold, double eps) {
  const ArgumentChecker check("_unit_features");
  check_features(check, "features", features);
  check_features(check, "flow", flow);
  check.shape("flow", flow, {flow.sym_size(0), 2, features.sym_size(2), features.sym_size(3)},
              "(N, 2, H, W) for these features");
  check.require(are_equal(features.sym_size(0), flow.sym_size(0) * 2), "features",
                features.sym_sizes(), "have two images for each of the flow's ", flow.sym_size(0));
  check.same_device("flow", flow, "features", features);
  at::Tensor result = allocate_features(features, features.sym_size(1), features.scalar_type());
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor dense = contiguous_as(features, kernel_type(features), kChannelsLast);
  const at::Tensor offsets = flow.to(opmath_type(features));
  const double pixel_share = 0.5 / static_cast<double>(dense.size(2) * dense.size(3));
  const OutputBuffer buffer(result, dense.scalar_type(), kChannelsLast);
  on_device(result.device(), [&](auto device) {
    const at::Tensor sums = sum_pixels(device, dense);
    write_unit_features(
        device, {dtype_of(dense), holds_packs(address<void>(dense), dense.size(1)), sizes_of(dense),
                 address<void>(dense), address<void>(sums), pixel_share, accessor_of(offsets),
                 mask_threshold, eps, address<void>(buffer.tensor())});
  });
  buffer.copy_back();
  return result;
}

}  // namespace

at::Tensor sum_slices(at::TensorList maps, int64_t start, const at::Tensor& bias,
                      const std::optional<at::Tensor>& residual, double negative_slope) {
  return call<sum_slices>(maps, start, bias, residual, negative_slope);
}

at::Tensor unit_features(const at::Tensor& features, const at::Tensor& flow, double mask_threshold,
                         double eps) {
  return call<unit_features>(features, flow, mask_threshold, eps);
}

}  // namespace correlation_ops

template <>
Implementation<correlation_ops::sum_slices> implementation() {
  return {.kernel = correlation_ops::sum_slices_kernel,
          .autograd = inference_only<correlation_ops::sum_slices>};
}

template <>
Implementation<correlation_ops::unit_features> implementation() {
  return {.kernel = correlation_ops::unit_features_kernel,
          .autograd = inference_only<correlation_ops::unit_features>};
}

}  // namespace sceneops
