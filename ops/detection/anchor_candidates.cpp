// _anchor_candidates and _anchor_proposals: threshold, top-k and decoding, from a head's maps to
// the input of nms_padded.

#include <ATen/ops/cat.h>

#include <cmath>
#include <vector>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/host.h"
#include "ops/detection/operators.h"

namespace sceneops {
namespace detection_ops {
namespace {

// The arguments that both operators take.
struct AnchorHead {
  at::TensorList class_maps;
  at::TensorList box_maps;
  c10::SymIntArrayRef regions;
  const std::optional<at::Tensor>& class_bias;
  const std::optional<at::Tensor>& box_bias;
  const at::Tensor& cell_anchors;
  int64_t classes;
  c10::SymIntArrayRef padded_size;
  c10::SymIntArrayRef image_size;
  double max_log_growth;

  at::ScalarType common_type() const {
    return at::promoteTypes(class_maps[0].scalar_type(), box_maps[0].scalar_type());
  }
};

void check_head_maps(const ArgumentChecker& check, at::TensorList class_maps,
                     at::TensorList box_maps, const at::Tensor& cell_anchors, int64_t classes) {
  check_maps(check, "class_maps", class_maps);
  check_maps(check, "box_maps", box_maps);
  check.same_device("box_maps", box_maps[0], "class_maps", class_maps[0]);
  check.require(box_maps.size() == class_maps.size(), "box_maps", box_maps.size(), "hold ",
                class_maps.size(), " maps, as class_maps does");
  for (size_t i = 0; i < box_maps.size(); ++i) {
    for (const int axis : {0, 2, 3}) {
      check.require(are_equal(box_maps[i].sym_size(axis), class_maps[i].sym_size(axis)), "box_maps",
                    box_maps[i].sym_sizes(), "agree in B, H and W with class_maps, ",
                    class_maps[i].sym_sizes());
    }
  }
  check.require(cell_anchors.dim() == 3 && are_equal(cell_anchors.sym_size(2), 4) &&
                    are_equal(cell_anchors.sym_size(0), std::ssize(class_maps)),
                "cell_anchors", cell_anchors.sym_sizes(), "have shape (", class_maps.size(),
                ", A, 4)");
  if (cell_anchors.scalar_type() != at::kLong) check.floating("cell_anchors", cell_anchors);
  check.same_device("cell_anchors", cell_anchors, "class_maps", class_maps[0]);
  check.between("classes", classes, 1, kMaxValues);
  const c10::SymInt cells = cell_anchors.sym_size(1);
  check.require(is_at_least(class_maps[0].sym_size(1) / classes - cells, 0), "class_maps",
                class_maps[0].sym_sizes(), "have ", classes, " channels for each of ", cells,
                " anchors");
  check.require(is_at_least(box_maps[0].sym_size(1) / 4 - cells, 0), "box_maps",
                box_maps[0].sym_sizes(), "have 4 channels for each of ", cells, " anchors");
}

void check_head(const ArgumentChecker& check, const AnchorHead& head) {
  check_head_maps(check, head.class_maps, head.box_maps, head.cell_anchors, head.classes);
  if (!head.regions.empty()) {
    check_regions(check, head.regions, head.class_maps.size());
    for (size_t i = 0; i < head.class_maps.size(); ++i) {
      check_region_fits(check, head.regions, i, head.class_maps[i]);
    }
  }
  check_bias(check, "class_bias", head.class_bias, head.class_maps[0]);
  check_bias(check, "box_bias", head.box_bias, head.box_maps[0]);
  check_size(check, "padded_size", head.padded_size);
  check_size(check, "image_size", head.image_size);
}

// The logit whose sigmoid is `score`.
double logit_of(double score) {
  const double bounded = std::clamp(score, 0.0, 1.0);
  return std::log(bounded) - std::log1p(-bounded);
}

// Fills in the levels. Returns the search for those with more than k pairs.
TopKParams plan_levels(CandidateParams& params, at::TensorList class_maps, at::TensorList box_maps,
                       c10::SymIntArrayRef padded_size, int k) {
  TopKParams search{.dtype = params.dtype,
                    .images = params.images,
                    .channels = static_cast<int>(class_maps[0].size(1)),
                    .items = params.cell_count * params.classes,
                    .group = 1,
                    .bias = params.class_bias,
                    .threshold = params.logit_threshold,
                    .picks = nullptr,
                    .picks_per_image = 0};
  int64_t first_anchor = 0;
  int64_t first_row = 0;
  for (size_t i = 0; i < class_maps.size(); ++i) {
    const Map logits = map_of(class_maps[i]);
    const int anchors = logits.height * logits.width * params.cell_count;
    const bool is_searched = anchors * params.classes > k;
    params.levels[params.level_count++] = {
        .logits = logits,
        .deltas = map_of(box_maps[i]),
        .row_step = static_cast<int>(padded_size[0].expect_int() / max(logits.height, 1)),
        .column_step = static_cast<int>(padded_size[1].expect_int() / max(logits.width, 1)),
        .anchors = anchors,
        .first_anchor = first_anchor,
        .rows = min(anchors, k),
        .first_row = first_row,
        .picks = is_searched ? k : 0,
        .first_pick = search.picks_per_image};
    first_anchor += anchors;
    first_row += min(anchors, k);
    if (is_searched) {
      search.levels[search.level_count++] = {logits, k, search.picks_per_image};
      search.picks_per_image += k;
    }
  }
  return search;
}

// Views of the levels. Maps that hold several are converted once.
std::vector<at::Tensor> levels_of(at::TensorList maps, c10::SymIntArrayRef regions,
                                  at::ScalarType type) {
  std::vector<at::Tensor> levels;
  at::Tensor map;
  for (size_t i = 0; i < maps.size(); ++i) {
    if (i == 0 || !maps[i].is_same(maps[i - 1])) map = maps[i].to(type);
    if (regions.empty()) {
      levels.push_back(map);
      continue;
    }
    const c10::SymIntArrayRef region = regions.slice(i * kRegionNumbers);
    levels.push_back(
        map.narrow_symint(2, region[0], region[2]).narrow_symint(3, region[1], region[3]));
  }
  return levels;
}

// Picks each level's k best pairs, and then calls write(device, params). Of `params`, the caller
// fills in the threshold and the results.
template <class Write>
void search_and_write(const AnchorHead& head, int k, CandidateParams params, const Write& write) {
  const at::Tensor& first = head.class_maps[0];
  const at::ScalarType real = at::toOpMathType(head.common_type());
  const at::ScalarType type = first.is_cpu() ? real : head.common_type();
  const std::vector<at::Tensor> logits = levels_of(head.class_maps, head.regions, type);
  const std::vector<at::Tensor> deltas = levels_of(head.box_maps, head.regions, type);
  const at::Tensor added_logits = bias_for(head.class_bias, logits[0]);
  const at::Tensor added_deltas = bias_for(head.box_bias, logits[0]);
  const at::Tensor cells = contiguous_as(head.cell_anchors, real);
  params.dtype = dtype_of(logits[0]);
  params.images = first.size(0);
  params.cell_count = static_cast<int>(cells.size(1));
  params.classes = static_cast<int>(head.classes);
  params.class_bias = address<void>(added_logits);
  params.box_bias = address<void>(added_deltas);
  params.cells = address<void>(cells);
  params.image_height = static_cast<int>(head.image_size[0].expect_int());
  params.image_width = static_cast<int>(head.image_size[1].expect_int());
  params.max_log_growth = head.max_log_growth;
  TopKParams search = plan_levels(params, logits, deltas, head.padded_size, k);
  const at::Tensor picks = allocate({params.images, search.picks_per_image}, at::kLong, first);
  params.picks = search.picks = address<int64_t>(picks);
  params.picks_per_image = search.picks_per_image;
  on_device(first.device(), [&](auto device) {
    if (search.level_count > 0) select_topk(device, search);
    write(device, params);
  });
}

Candidates candidates_kernel(at::TensorList class_maps, at::TensorList box_maps,
                             c10::SymIntArrayRef regions,
                             const std::optional<at::Tensor>& class_bias,
                             const std::optional<at::Tensor>& box_bias,
                             const at::Tensor& cell_anchors, int64_t classes,
                             c10::SymIntArrayRef padded_size, c10::SymIntArrayRef image_size,
                             std::optional<int64_t> k, double score_threshold,
                             double max_log_growth) {
  const ArgumentChecker check("_anchor_candidates");
  const AnchorHead head{class_maps,   box_maps, regions,     class_bias, box_bias,
                        cell_anchors, classes,  padded_size, image_size, max_log_growth};
  check_head(check, head);
  check.require(k.value_or(1) >= 1, "k", k.value_or(1), "be positive or None");
  check_threshold(check, "score_threshold", score_threshold);

  const at::Tensor& first = class_maps[0];
  const c10::SymInt images = first.sym_size(0);
  const auto limit = static_cast<int>(min(k.value_or(kMaxValues), kMaxValues));
  c10::SymInt rows = 0;
  for (size_t i = 0; i < class_maps.size(); ++i) {
    const c10::SymIntArrayRef size = regions.empty() ? class_maps[i].sym_sizes().slice(2)
                                                     : regions.slice(i * kRegionNumbers + 2);
    const c10::SymInt anchors = size[0] * size[1] * cell_anchors.sym_size(1);
    rows += k ? anchors.min(limit) : anchors;
  }
  const at::ScalarType real = at::toOpMathType(head.common_type());
  Candidates candidates{
      allocate({images, rows, 4}, real, first), allocate({images, rows, classes}, real, first),
      allocate({images, rows, 4}, real, first), allocate({images, rows}, at::kLong, first)};
  const auto& [boxes, scores, anchors, indices] = candidates;
  if (first.is_meta() || indices.numel() == 0) return candidates;

  CandidateParams results{};
  results.logit_threshold = logit_of(score_threshold);
  results.boxes = address<void>(boxes);
  results.scores = address<void>(scores);
  results.anchors = address<void>(anchors);
  results.indices = address<int64_t>(indices);
  results.rows_per_image = indices.size(1);
  search_and_write(head, limit, results, [](auto device, const CandidateParams& params) {
    write_candidates(device, params);
  });
  return candidates;
}

Proposals proposals_kernel(at::TensorList class_maps, at::TensorList box_maps,
                           c10::SymIntArrayRef regions, const std::optional<at::Tensor>& class_bias,
                           const std::optional<at::Tensor>& box_bias,
                           const at::Tensor& cell_anchors, c10::SymIntArrayRef padded_size,
                           c10::SymIntArrayRef image_size, int64_t k, double least_score,
                           double least_side, double max_log_growth) {
  const ArgumentChecker check("_anchor_proposals");
  const AnchorHead head{class_maps,   box_maps, regions,     class_bias, box_bias,
                        cell_anchors, 1,        padded_size, image_size, max_log_growth};
  check_head(check, head);
  check.between("k", k, 1, kMaxValues);
  check_threshold(check, "least_score", least_score);
  check_threshold(check, "least_side", least_side);

  const at::Tensor& first = class_maps[0];
  const at::ScalarType real = at::toOpMathType(head.common_type());
  const c10::SymDimVector shape{first.sym_size(0), std::ssize(class_maps), k, 4};
  check.result_fits("k", k, shape, static_cast<int64_t>(c10::elementSize(real)), first.device());
  Proposals proposals{allocate(shape, real, first), allocate({shape[0], shape[1], k}, real, first)};
  const auto& [boxes, logits] = proposals;
  if (first.is_meta() || logits.numel() == 0) return proposals;

  CandidateParams results{};
  results.logit_threshold = -HUGE_VAL;
  results.boxes = address<void>(boxes);
  results.scores = address<void>(logits);
  results.rows_per_image = logits.size(1) * k;
  search_and_write(head, static_cast<int>(k), results, [&](auto device, CandidateParams params) {
    for (int i = 0; i < params.level_count; ++i) params.levels[i].first_row = i * k;
    write_proposals(device, {params, least_score, least_side});
  });
  return proposals;
}

// The maps' values for the anchors with these (B, R) indices, in the shape and dtype of `like`.
at::Tensor gather_rows(at::TensorList maps, c10::SymIntArrayRef regions,
                       const std::optional<at::Tensor>& bias, const c10::SymInt& cells,
                       const at::Tensor& indices, const at::Tensor& like) {
  const c10::SymInt columns = like.sym_size(2);
  std::vector<at::Tensor> levels;
  for (const at::Tensor& map : levels_of(maps, regions, like.scalar_type())) {
    at::Tensor pixels = map.permute({0, 2, 3, 1});
    if (bias) pixels = pixels.add(bias->to(like.scalar_type()));
    levels.push_back(pixels.narrow_symint(3, 0, cells * columns)
                         .unflatten_symint(3, {cells, columns})
                         .flatten(1, 3));
  }
  return at::cat(levels, 1).gather(1, indices.clamp_min(0).unsqueeze(2).expand_as(like));
}

// Computes the chosen boxes and scores again with torch's operators, which autograd records.
Candidates candidates_autograd(at::TensorList class_maps, at::TensorList box_maps,
                               c10::SymIntArrayRef regions,
                               const std::optional<at::Tensor>& class_bias,
                               const std::optional<at::Tensor>& box_bias,
                               const at::Tensor& cell_anchors, int64_t classes,
                               c10::SymIntArrayRef padded_size, c10::SymIntArrayRef image_size,
                               std::optional<int64_t> k, double score_threshold,
                               double max_log_growth) {
  Candidates candidates = without_autograd([&] {
    return anchor_candidates(class_maps, box_maps, regions, class_bias, box_bias, cell_anchors,
                             classes, padded_size, image_size, k, score_threshold, max_log_growth);
  });
  auto& [boxes, scores, anchors, indices] = candidates;
  const c10::SymInt cells = cell_anchors.sym_size(1);
  if (needs_derivative(class_maps, class_bias)) {
    const at::Tensor logits = gather_rows(class_maps, regions, class_bias, cells, indices, scores);
    const at::Tensor is_chosen = scores.ge(0);
    scores = logits.where(is_chosen, 0).sigmoid().where(is_chosen, scores);
  }
  if (needs_derivative(box_maps, box_bias)) {
    const at::Tensor deltas = gather_rows(box_maps, regions, box_bias, cells, indices, boxes)
                                  .where(indices.ge(0).unsqueeze(2), 0);
    const at::Tensor low = anchors.narrow(2, 0, 2);
    const at::Tensor sides = anchors.narrow(2, 2, 2).sub(low);
    const at::Tensor centres = deltas.narrow(2, 0, 2).mul(sides).add(low.add(sides.div(2)));
    const at::Tensor reach =
        deltas.narrow(2, 2, 2).clamp_max(max_log_growth).exp().mul(sides).div(2);
    std::vector<at::Tensor> corners =
        at::cat({centres.sub(reach), centres.add(reach)}, 2).split(1, 2);
    for (int i = 0; i < 4; ++i)
      corners[i] = corners[i].clamp(0, c10::Scalar(image_size[1 - i % 2]));
    boxes = at::cat(corners, 2);
  }
  return candidates;
}

}  // namespace

Candidates anchor_candidates(at::TensorList class_maps, at::TensorList box_maps,
                             c10::SymIntArrayRef regions,
                             const std::optional<at::Tensor>& class_bias,
                             const std::optional<at::Tensor>& box_bias,
                             const at::Tensor& cell_anchors, int64_t classes,
                             c10::SymIntArrayRef padded_size, c10::SymIntArrayRef image_size,
                             std::optional<int64_t> k, double score_threshold,
                             double max_log_growth) {
  return call<anchor_candidates>(class_maps, box_maps, regions, class_bias, box_bias, cell_anchors,
                                 classes, padded_size, image_size, k, score_threshold,
                                 max_log_growth);
}

Proposals anchor_proposals(at::TensorList class_maps, at::TensorList box_maps,
                           c10::SymIntArrayRef regions, const std::optional<at::Tensor>& class_bias,
                           const std::optional<at::Tensor>& box_bias,
                           const at::Tensor& cell_anchors, c10::SymIntArrayRef padded_size,
                           c10::SymIntArrayRef image_size, int64_t k, double least_score,
                           double least_side, double max_log_growth) {
  return call<anchor_proposals>(class_maps, box_maps, regions, class_bias, box_bias, cell_anchors,
                                padded_size, image_size, k, least_score, least_side,
                                max_log_growth);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::anchor_proposals> implementation() {
  return {.kernel = detection_ops::proposals_kernel, .skips_autograd = true};
}

template <>
Implementation<detection_ops::anchor_candidates> implementation() {
  return {.kernel = detection_ops::candidates_kernel,
          .autograd = detection_ops::candidates_autograd};
}

}  // namespace sceneops
