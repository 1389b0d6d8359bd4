// The steps around a dense detection head. They are private: the bundled models call them
// as torch.ops.sceneops._NAME. None waits for the device, and all results have fixed shapes.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace sceneops::detection_ops {

// The (B, k) int64 indices of each image's k best items in a (B, A * group, H, W) map of scores.
//
// A pixel has A items, such as anchors. Item a of pixel (y, x) has the index (y * W + x) * A + a.
// Its score is the greatest of its `group` consecutive channels, such as classes, each with its
// element of the (A * group,) `bias` added in float32 at least. NaN channels are ignored. An item
// that is all NaN, or whose score is not above `threshold`, is never chosen. Ties go to the lower
// index. The indices rise, and -1 follows them if there are fewer than k.
//
// The map is read where it lies, so it may be a slice of a convolution's channels.
at::Tensor topk_map(const at::Tensor& scores, int64_t k, int64_t group,
                    const std::optional<at::Tensor>& bias, std::optional<double> threshold);

// boxes (B, R, 4), scores (B, R, classes), anchors (B, R, 4) and indices (B, R).
using Candidates = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// The input of nms_padded: each level's k best (anchor, class) pairs above the score threshold, or
// all such pairs if k is absent. They are chosen by logit, as topk_map chooses.
//
// A level has a map of A * classes logits and one of A * 4 deltas dx, dy, log dw, log dh. Channels
// after those are ignored. Unless `regions` is empty, a level is only that part of its maps, as in
// pack_maps.
//
// `cell_anchors` is (levels, A, 4) and centred on the origin. It repeats at strides of
// `padded_size` divided by the level's size, rounded down. The boxes are x1, y1, x2, y2, clipped to
// `image_size`. Both sizes are a height and a width.
//
// A level gives a row for each anchor or, if k is less, one for each pick. A pair that was not
// chosen scores -inf. `indices` numbers the anchors through all levels, and is -1 in spare rows.
// Boxes and scores are float32 at least, and differentiable with respect to the maps and biases.
Candidates anchor_candidates(at::TensorList class_maps, at::TensorList box_maps,
                             c10::SymIntArrayRef regions,
                             const std::optional<at::Tensor>& class_bias,
                             const std::optional<at::Tensor>& box_bias,
                             const at::Tensor& cell_anchors, int64_t classes,
                             c10::SymIntArrayRef padded_size, c10::SymIntArrayRef image_size,
                             std::optional<int64_t> k, double score_threshold,
                             double max_log_growth);

// boxes (B, levels, k, 4) and logits (B, levels, k).
using Proposals = std::tuple<at::Tensor, at::Tensor>;

// What a region proposal network sends to NMS: each level's k best anchors, decoded as in
// anchor_candidates with one class. The logit is -inf in a spare row, and where the score is below
// `least_score` or a side of the box is below `least_side`. There is no derivative.
//
// It gives logits because scores near 1 round to ties.
Proposals anchor_proposals(at::TensorList class_maps, at::TensorList box_maps,
                           c10::SymIntArrayRef regions, const std::optional<at::Tensor>& class_bias,
                           const std::optional<at::Tensor>& box_bias,
                           const at::Tensor& cell_anchors, c10::SymIntArrayRef padded_size,
                           c10::SymIntArrayRef image_size, int64_t k, double least_score,
                           double least_side, double max_log_growth);

// Scales the (B, M, 4) boxes of nms_padded from pixels of `image_size` to those of `original_size`.
// An image that is not `in_range` gets NaN boxes and scores, and a count of -1.
std::tuple<at::Tensor, at::Tensor, at::Tensor> finish_detections(
    const at::Tensor& boxes, const at::Tensor& scores, const at::Tensor& count,
    const at::Tensor& in_range, c10::SymIntArrayRef image_size, c10::SymIntArrayRef original_size);

// Lays (B, C, H, W) maps out in one channels-last map, so that one convolution serves them all.
// `regions` has the top, left, height and width of each, and they must not overlap.
//
// Returns that map, with zeros between the regions, and a residual that keeps those zeros through a
// ReLU: it is 0 in the regions, and the dtype's lowest number between them.
std::tuple<at::Tensor, at::Tensor> pack_maps(at::TensorList maps, c10::SymIntArrayRef regions);

// Group norm and a ReLU of each region of such a map on its own, with zeros between the regions.
// The result is channels-last.
at::Tensor group_norm_regions(const at::Tensor& input, c10::SymIntArrayRef regions, int64_t groups,
                              const at::Tensor& weight, const at::Tensor& bias, double epsilon);

}  // namespace sceneops::detection_ops
