// _log_thumbnails, _best_matches, _motion_cues and _update_flow: the operators of a matching stage.

#include <numbers>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/correlation/decoder/decoder.h"
#include "ops/correlation/decoder/matching_kernels.h"
#include "ops/correlation/decoder/tensors.h"

namespace sceneops {
namespace correlation_ops {
namespace {

void check_cells(const ArgumentChecker& check, std::string_view name, const at::Tensor& map) {
  check.require(map.size(2) * map.size(3) <= kMostCells, name, map.sym_sizes(), "have at most ",
                kMostCells, " cells");
}

at::Tensor log_thumbnails_kernel(const at::Tensor& images, c10::SymIntArrayRef size, double scale,
                                 double shift, double least) {
  const ArgumentChecker check("_log_thumbnails");
  check_features(check, "images", images);
  check.require(is_at_least(images.sym_size(1), kColours) && is_at_least(images.sym_size(2), 1) &&
                    is_at_least(images.sym_size(3), 1),
                "images", images.sym_sizes(), "have pixels, and at least 3 channels");
  check_size(check, size);
  at::Tensor result = allocate_map({images.sym_size(0), images.sym_size(1), size[0], size[1]},
                                   images.scalar_type(), images);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = images.to(kernel_type(images));
  const OutputBuffer buffer(result, source.scalar_type(), at::MemoryFormat::ChannelsLast);
  const ThumbnailParams params{flow_params(source, buffer.tensor()), scale, shift, least};
  on_device(images.device(), [&](auto device) { write_thumbnails(device, params); });
  buffer.copy_back();
  return result;
}

at::Tensor best_matches_kernel(const at::Tensor& scores, c10::SymIntArrayRef size, double scale) {
  const ArgumentChecker check("_best_matches");
  check_size(check, size);
  const c10::SymInt cells = size[0] * size[1];
  check.require(scores.dim() == 3 && are_equal(scores.sym_size(1), cells) &&
                    are_equal(scores.sym_size(2), cells),
                "scores", scores.sym_sizes(), "have the shape (N, H * W, H * W) for the size ",
                size);
  check.floating("scores", scores);
  const at::ScalarType type = opmath_type(scores);
  at::Tensor result = allocate({scores.sym_size(0), 3, size[0], size[1]}, type, scores);
  if (result.is_meta() || result.numel() == 0) return result;

  check_cells(check, "size", result);
  const at::Tensor dense = contiguous_as(scores, kernel_type(scores));
  const int64_t bands = ceil_div(scores.size(1), MatchParams::kBand);
  const at::Tensor band_sums = allocate({scores.size(0), bands, cells}, type, scores);
  const at::Tensor column_shares = allocate({scores.size(0), cells}, type, scores);
  const MatchParams params{.dtype = dtype_of(dense),
                           .sizes = sizes_of(result),
                           .scores = address<void>(dense),
                           .binary_scale = scale / std::numbers::ln2,
                           .band_sums = address<void>(band_sums),
                           .column_shares = address<void>(column_shares),
                           .result = address<void>(result)};
  on_device(scores.device(), [&](auto device) { write_matches(device, params); });
  return result;
}

at::Tensor motion_cues_kernel(const at::Tensor& flow, const at::Tensor& matches) {
  const ArgumentChecker check("_motion_cues");
  check_flow(check, flow);
  check_like_flow(check, "matches", matches, 3, flow);
  at::Tensor result = allocate({flow.sym_size(0), kCueChannels, flow.sym_size(2), flow.sym_size(3)},
                               opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor best = to_opmath(matches);
  const CueParams params{flow_params(source, result), accessor_of(best)};
  on_device(flow.device(), [&](auto device) { write_flow(device, params); });
  return result;
}

at::Tensor update_flow_kernel(const at::Tensor& flow, const at::Tensor& matches,
                              const at::Tensor& controls) {
  const ArgumentChecker check("_update_flow");
  check_flow(check, flow);
  check.require(are_equal(flow.sym_size(2) % 2, 0) && are_equal(flow.sym_size(3) % 2, 0), "flow",
                flow.sym_sizes(), "have an even height and width");
  check_like_flow(check, "matches", matches, 3, flow);
  check_like_flow(check, "controls", controls, UpdateParams::kControls, flow);
  at::Tensor result = allocate(flow.sym_sizes(), opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  check_cells(check, "flow", flow);
  const at::Tensor source = to_opmath(flow);
  const at::Tensor best = to_opmath(matches);
  const at::Tensor settings = to_opmath(controls);
  const at::Tensor samples =
      allocate({flow.size(0), UpdateParams::kQuads, flow.size(2) * flow.size(3) / 4, 4},
               result.scalar_type(), flow);
  const UpdateParams params{flow_params(source, result), accessor_of(best), accessor_of(settings),
                            address<void>(samples)};
  on_device(flow.device(), [&](auto device) { write_update(device, params); });
  return result;
}

}  // namespace

at::Tensor log_thumbnails(const at::Tensor& images, c10::SymIntArrayRef size, double scale,
                          double shift, double least) {
  return call<log_thumbnails>(images, size, scale, shift, least);
}

at::Tensor best_matches(const at::Tensor& scores, c10::SymIntArrayRef size, double scale) {
  return call<best_matches>(scores, size, scale);
}

at::Tensor motion_cues(const at::Tensor& flow, const at::Tensor& matches) {
  return call<motion_cues>(flow, matches);
}

at::Tensor update_flow(const at::Tensor& flow, const at::Tensor& matches,
                       const at::Tensor& controls) {
  return call<update_flow>(flow, matches, controls);
}

}  // namespace correlation_ops

template <>
Implementation<correlation_ops::log_thumbnails> implementation() {
  return {.kernel = correlation_ops::log_thumbnails_kernel,
          .autograd = inference_only<correlation_ops::log_thumbnails>};
}

template <>
Implementation<correlation_ops::best_matches> implementation() {
  return {.kernel = correlation_ops::best_matches_kernel,
          .autograd = inference_only<correlation_ops::best_matches>};
}

template <>
Implementation<correlation_ops::motion_cues> implementation() {
  return {.kernel = correlation_ops::motion_cues_kernel,
          .autograd = inference_only<correlation_ops::motion_cues>};
}

template <>
Implementation<correlation_ops::update_flow> implementation() {
  return {.kernel = correlation_ops::update_flow_kernel,
          .autograd = inference_only<correlation_ops::update_flow>};
}

}  // namespace sceneops
