// What a served flow network does between its convolutions. None of these has a derivative or
// synchronises. A flow is (N, 2, H, W), and those returned are contiguous and float32 at least.
//
// A bias is (C, 1, 1), because Inductor would build a short vector anew, by a kernel, in every
// call.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace sceneops::correlation_ops {

// leaky_relu(bias + residual + the sum of the (N, *, H, W) maps), over the len(bias) channels of
// each map from `start` on. There are at most 8 maps. The result is channels-last, and has the
// dtype of `bias`: that of the maps, or float32 for half types.
at::Tensor sum_slices(at::TensorList maps, int64_t start, const at::Tensor& bias,
                      const std::optional<at::Tensor>& residual, double negative_slope);

// The (N, C) sums over each image, in float32 at least.
at::Tensor sum_pixels(const at::Tensor& features);

// Prepares the (2N, C, H, W) features of N first and N second frames for a cost volume of cosines,
// given their sum_pixels(). It subtracts each pair's mean feature, warps the second frames by any
// `flow`, and divides each pixel by sqrt(mean of its squares + eps). The result is channels-last.
at::Tensor unit_features(const at::Tensor& features, const at::Tensor& sums,
                         const std::optional<at::Tensor>& flow, double mask_threshold, double eps);

// How much the cosine of each pixel's two unit_features() would rise with the flow of a neighbour:
// (N, 9, H, W), for a 3x3 grid of neighbours that lie `reach` apart, but within the image.
at::Tensor neighbour_gains(const at::Tensor& features, const at::Tensor& sums,
                           const at::Tensor& flow, int64_t reach, double mask_threshold,
                           double eps);

// The flow minus its mean over the part of a square window that is inside the image, for each of up
// to 4 odd `windows` of at most 15: (N, 2 * len(windows), H, W).
at::Tensor high_pass(const at::Tensor& flow, at::IntArrayRef windows);

// Resizes a flow bilinearly, and multiplies its vectors by the change of size and by `scale`.
// Images for which the (N,) bools `valid` are false get NaN.
at::Tensor resize_flow(const at::Tensor& flow, c10::SymIntArrayRef size, double scale,
                       const std::optional<at::Tensor>& valid);

// Doubles a flow's size by a transposed convolution with a (2, 2, 4, 4) weight, a (2, 1, 1) bias,
// stride 2 and padding 1. cuDNN would take longer, and might round the flow to TF32.
at::Tensor upsample_flow(const at::Tensor& flow, const at::Tensor& weight, const at::Tensor& bias);

// Doubles a flow's size and vectors. Each new pixel is a mean of its parent's 3x3 neighbours,
// weighted by the softmax of 9 of the (N, 36, H, W) `logits`.
at::Tensor upsample_convex(const at::Tensor& flow, const at::Tensor& logits);

// Gives a pixel the flow of a neighbour whose neighbour_gains() exceed `margin`. The choice is a
// softmax, whose logits are `sharpness` times the gains, less the margin for all but the centre.
at::Tensor propagate_flow(const at::Tensor& flow, const at::Tensor& gains, int64_t reach,
                          double margin, double sharpness);

// Resizes the first three channels with an antialiased bilinear filter, and returns
// log(max(scale * value + shift, least)), channels-last. Further channels become zeros.
at::Tensor log_thumbnails(const at::Tensor& images, c10::SymIntArrayRef size, double scale,
                          double shift, double least);

// The next three are the functions of the same names in models/pwcnet/matches.py. The logits of
// best_matches() are scale * scores, and must lie within 40 of zero.
at::Tensor best_matches(const at::Tensor& scores, c10::SymIntArrayRef size, double scale);
at::Tensor motion_cues(const at::Tensor& flow, const at::Tensor& matches);
at::Tensor update_flow(const at::Tensor& flow, const at::Tensor& matches,
                       const at::Tensor& controls);

}  // namespace sceneops::correlation_ops
