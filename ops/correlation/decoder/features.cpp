// _sum_slices, _sum_pixels, _unit_features and _neighbour_gains: the decoder's operators on feature
// maps.

#include <vector>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/correlation/decoder/decoder.h"
#include "ops/correlation/decoder/feature_kernels.h"
#include "ops/correlation/decoder/tensors.h"

namespace sceneops {
namespace correlation_ops {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

bool holds_packs(const void* array, int64_t channels) {
  return reinterpret_cast<uintptr_t>(array) % kPieceBytes == 0 && channels % kPackWidth == 0;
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
  const c10::SymIntArrayRef sizes = maps.front().sym_sizes();
  at::Tensor result = allocate_map({sizes[0], bias.sym_size(0), sizes[2], sizes[3]},
                                   bias.scalar_type(), maps.front());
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

// Sums chunks of pixels, and then chunks of their sums.
at::Tensor sum_pixels_kernel(const at::Tensor& features) {
  check_features(ArgumentChecker("_sum_pixels"), "features", features);
  at::Tensor result = allocate(features.sym_sizes().slice(0, 2), opmath_type(features), features);
  if (result.is_meta()) return result;
  if (features.numel() == 0) return result.zero_();

  const auto [images, channels, height, width] = sizes_of(features);
  at::Tensor terms = contiguous_as(features, kernel_type(features), kChannelsLast);
  int64_t pixels = height * width;
  do {
    void* const source = address<void>(terms);
    ChunkSumsParams params{
        dtype_of(terms), holds_packs(source, channels), images, pixels, channels, source, nullptr};
    pixels = params.chunks();
    const at::Tensor sums =
        pixels == 1 ? result : allocate({images, pixels, channels}, result.scalar_type(), terms);
    params.sums = address<void>(sums);
    on_device(terms.device(), [&](auto device) { sum_chunks(device, params); });
    terms = sums;
  } while (pixels > 1);
  return result;
}

void check_pairs(const ArgumentChecker& check, const at::Tensor& features, const at::Tensor& sums,
                 const at::Tensor& flow) {
  check_features(check, "features", features);
  check.shape("sums", sums, features.sym_sizes().slice(0, 2), "(2N, C) for these features");
  check.floating("sums", sums);
  check.same_device("sums", sums, "features", features);
  check.require(are_equal(features.sym_size(0) % 2, 0), "features", features.sym_sizes(),
                "have two images for each pair");
  if (!flow.defined()) return;
  check_features(check, "flow", flow);
  check.shape("flow", flow,
              {features.sym_size(0) / 2, 2, features.sym_size(2), features.sym_size(3)},
              "(N, 2, H, W) for these features");
  check.same_device("flow", flow, "features", features);
}

// The kernels' view of the arguments, and the tensors that it points into.
struct Pairs {
  at::Tensor features;
  at::Tensor sums;
  at::Tensor flow;

  Pairs(const at::Tensor& maps, const at::Tensor& totals, const at::Tensor& offsets)
      : features(contiguous_as(maps, kernel_type(maps), kChannelsLast)),
        sums(contiguous_as(totals, opmath_type(maps))),
        flow(offsets.defined() ? offsets.to(opmath_type(maps)) : offsets) {}

  UnitFeaturesParams params(double mask_threshold, double eps, const at::Tensor& result) const {
    const NchwSizes sizes = sizes_of(features);
    return {.dtype = dtype_of(features),
            .is_packed = holds_packs(address<void>(features), sizes.channels) &&
                         holds_packs(address<void>(sums), sizes.channels),
            .sizes = sizes,
            .features = address<void>(features),
            .sums = address<void>(sums),
            .pixel_share = 0.5 / static_cast<double>(sizes.height * sizes.width),
            .flow = accessor_of(flow),
            .mask_threshold = mask_threshold,
            .eps = eps,
            .result = address<void>(result)};
  }
};

at::Tensor unit_features_kernel(const at::Tensor& features, const at::Tensor& sums,
                                const std::optional<at::Tensor>& flow, double mask_threshold,
                                double eps) {
  check_pairs(ArgumentChecker("_unit_features"), features, sums, flow.value_or(at::Tensor()));
  at::Tensor result = allocate_map(features.sym_sizes(), features.scalar_type(), features);
  if (result.is_meta() || result.numel() == 0) return result;

  const Pairs pairs(features, sums, flow.value_or(at::Tensor()));
  const OutputBuffer buffer(result, pairs.features.scalar_type(), kChannelsLast);
  const UnitFeaturesParams params = pairs.params(mask_threshold, eps, buffer.tensor());
  on_device(result.device(), [&](auto device) { write_unit_features(device, params); });
  buffer.copy_back();
  return result;
}

at::Tensor neighbour_gains_kernel(const at::Tensor& features, const at::Tensor& sums,
                                  const at::Tensor& flow, int64_t reach, double mask_threshold,
                                  double eps) {
  const ArgumentChecker check("_neighbour_gains");
  check_pairs(check, features, sums, flow);
  check.require(is_at_least(features.sym_size(1), 1), "features", features.sym_sizes(),
                "have channels");
  check.between("reach", reach, 0, kMaxExtent);
  at::Tensor result = allocate({flow.sym_size(0), kNeighbours, flow.sym_size(2), flow.sym_size(3)},
                               opmath_type(features), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const Pairs pairs(features, sums, flow);
  const UnitFeaturesParams params = pairs.params(mask_threshold, eps, result);
  on_device(result.device(), [&](auto device) { write_gains(device, params, reach); });
  return result;
}

}  // namespace

at::Tensor sum_slices(at::TensorList maps, int64_t start, const at::Tensor& bias,
                      const std::optional<at::Tensor>& residual, double negative_slope) {
  return call<sum_slices>(maps, start, bias, residual, negative_slope);
}

at::Tensor sum_pixels(const at::Tensor& features) {
  return call<sum_pixels>(features);
}

at::Tensor unit_features(const at::Tensor& features, const at::Tensor& sums,
                         const std::optional<at::Tensor>& flow, double mask_threshold, double eps) {
  return call<unit_features>(features, sums, flow, mask_threshold, eps);
}

at::Tensor neighbour_gains(const at::Tensor& features, const at::Tensor& sums,
                           const at::Tensor& flow, int64_t reach, double mask_threshold,
                           double eps) {
  return call<neighbour_gains>(features, sums, flow, reach, mask_threshold, eps);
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

template <>
Implementation<correlation_ops::sum_pixels> implementation() {
  return {.kernel = correlation_ops::sum_pixels_kernel,
          .autograd = inference_only<correlation_ops::sum_pixels>};
}

template <>
Implementation<correlation_ops::neighbour_gains> implementation() {
  return {.kernel = correlation_ops::neighbour_gains_kernel,
          .autograd = inference_only<correlation_ops::neighbour_gains>};
}

}  // namespace sceneops
