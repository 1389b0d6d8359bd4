#include "ops/correlation/correlation.h"

#include "ops/correlation/decoder/decoder.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<correlation, kLowerPrecision, kLowerPrecision>(
      m,
      "correlation(Tensor input1, Tensor input2, int[2] kernel_size=1, int[2] patch_size=1, "
      "int[2] stride=1, int[2] padding=0, int[2] dilation=1, int[2] dilation_patch=1) -> Tensor");
  define<cost_volume, kLowerPrecision, kLowerPrecision>(
      m,
      "cost_volume(Tensor input1, Tensor input2, int radius=4, int step=1, bool normalize=True, "
      "float negative_slope=1.0) -> Tensor");
  // Flow is a position, so autocast keeps it in float32.
  define<warp, kLowerPrecision, kFloat32>(
      m,
      "warp(Tensor input, Tensor flow, float flow_scale=1.0, float mask_threshold=0.9999) "
      "-> Tensor");
  define<_correlation_backward>(
      m,
      "_correlation_backward(Tensor grad, Tensor input1, Tensor input2, int[2] kernel_size, "
      "int[2] patch_size, int[2] stride, int[2] padding, int[2] dilation, int[2] dilation_patch, "
      "bool[2] output_mask) -> (Tensor, Tensor)");
  define<_cost_volume_backward>(
      m,
      "_cost_volume_backward(Tensor grad, Tensor input1, Tensor input2, Tensor? output, "
      "int radius, int step, bool normalize, float negative_slope, bool[2] output_mask) "
      "-> (Tensor, Tensor)");
  define<_warp_backward>(m,
                         "_warp_backward(Tensor grad, Tensor input, Tensor flow, float flow_scale, "
                         "float mask_threshold, bool[2] output_mask) -> (Tensor, Tensor)");
  define<correlation_ops::sum_slices>(
      m,
      "_sum_slices(Tensor[] maps, int start, Tensor bias, Tensor? residual, "
      "float negative_slope) -> Tensor");
  define<correlation_ops::sum_pixels>(m, "_sum_pixels(Tensor features) -> Tensor");
  define<correlation_ops::unit_features>(
      m,
      "_unit_features(Tensor features, Tensor sums, Tensor? flow, float mask_threshold, "
      "float eps) -> Tensor");
  define<correlation_ops::neighbour_gains>(
      m,
      "_neighbour_gains(Tensor features, Tensor sums, Tensor flow, int reach, "
      "float mask_threshold, float eps) -> Tensor");
  define<correlation_ops::high_pass>(m, "_high_pass(Tensor flow, int[] windows) -> Tensor");
  define<correlation_ops::resize_flow>(
      m, "_resize_flow(Tensor flow, SymInt[] size, float scale, Tensor? valid) -> Tensor");
  define<correlation_ops::upsample_flow>(
      m, "_upsample_flow(Tensor flow, Tensor weight, Tensor bias) -> Tensor");
  define<correlation_ops::upsample_convex>(
      m, "_upsample_convex(Tensor flow, Tensor logits) -> Tensor");
  define<correlation_ops::propagate_flow>(
      m,
      "_propagate_flow(Tensor flow, Tensor gains, int reach, float margin, float sharpness) "
      "-> Tensor");
  define<correlation_ops::log_thumbnails>(
      m,
      "_log_thumbnails(Tensor images, SymInt[] size, float scale, float shift, float least) "
      "-> Tensor");
  define<correlation_ops::best_matches>(
      m, "_best_matches(Tensor scores, SymInt[] size, float scale) -> Tensor");
  define<correlation_ops::motion_cues>(m, "_motion_cues(Tensor flow, Tensor matches) -> Tensor");
  define<correlation_ops::update_flow>(
      m, "_update_flow(Tensor flow, Tensor matches, Tensor controls) -> Tensor");
}

}  // namespace sceneops
