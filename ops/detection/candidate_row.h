// One row of anchor_candidates or anchor_proposals, in the same arithmetic on every device.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {

template <class T>
class CandidateRow {
  using Real = OpMath<T>;

 public:
  SCENEOPS_INLINE CandidateRow(const CandidateParams& params, int64_t row)
      : params_(params), row_(row), image_(row / params.rows_per_image) {
    const int64_t in_image = row - image_ * params.rows_per_image;
    while (level_ + 1 < params.level_count && in_image >= params.levels[level_ + 1].first_row) {
      ++level_;
    }
    anchor_ = static_cast<int>(in_image - level().first_row);
    if (level().rows < level().anchors) {
      pick_ = static_cast<int>(picks()[anchor_]);
      anchor_ = floor_div(pick_, params.classes);
    } else if (anchor_ >= level().anchors) {
      anchor_ = -1;
    }
    cell_ = anchor_ % params.cell_count;
    y_ = anchor_ / params.cell_count / level().logits.width;
    x_ = anchor_ / params.cell_count % level().logits.width;
  }

  SCENEOPS_INLINE void write_score(int label) const {
    Real score = -INFINITY;
    if (anchor_ >= 0 && (pick_ < 0 || pick_ == anchor_ * params_.classes + label)) {
      const Real logit = read(level().logits, params_.class_bias, cell_ * params_.classes + label);
      if (logit > params_.logit_threshold && (pick_ >= 0 || is_picked(label))) {
        score = sigmoid(logit);
      }
    }
    static_cast<Real*>(params_.scores)[row_ * params_.classes + label] = score;
  }

  // Axis 0 is x, and axis 1 is y.
  SCENEOPS_INLINE void write_box(int axis) const {
    Real* const box = static_cast<Real*>(params_.boxes) + 4 * row_ + axis;
    Real* const anchor = static_cast<Real*>(params_.anchors) + 4 * row_ + axis;
    if (axis == 0) params_.indices[row_] = anchor_ < 0 ? -1 : level().first_anchor + anchor_;
    const Extents extents = decode(axis);
    box[0] = extents.box_low;
    box[2] = extents.box_high;
    anchor[0] = extents.anchor_low;
    anchor[2] = extents.anchor_high;
  }

  SCENEOPS_INLINE void write_proposal(Real least_score, Real least_side) const {
    Real* const box = static_cast<Real*>(params_.boxes) + 4 * row_;
    const Real logit = anchor_ < 0 ? NAN : read(level().logits, params_.class_bias, cell_);
    bool is_wanted = sigmoid(logit) >= least_score;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const Extents extents = decode(axis);
      box[axis] = extents.box_low;
      box[axis + 2] = extents.box_high;
      is_wanted = is_wanted && extents.box_high - extents.box_low >= least_side;
    }
    static_cast<Real*>(params_.scores)[row_] = is_wanted ? logit : -INFINITY;
  }

 private:
  struct Extents {
    Real anchor_low;
    Real anchor_high;
    Real box_low;
    Real box_high;
  };

  // Zeros in a spare row.
  SCENEOPS_INLINE Extents decode(int axis) const {
    if (anchor_ < 0) return {};
    const Real* const cell = static_cast<const Real*>(params_.cells) +
                             4 * (int64_t{level_} * params_.cell_count + cell_) + axis;
    const auto shift =
        static_cast<Real>(axis == 0 ? x_ * level().column_step : y_ * level().row_step);
    const Real low = shift + cell[0];
    const Real high = shift + cell[2];
    const Real side = high - low;
    const Real move = read(level().deltas, params_.box_bias, 4 * cell_ + axis);
    const Real growth = read(level().deltas, params_.box_bias, 4 * cell_ + 2 + axis);
    const auto most = static_cast<Real>(params_.max_log_growth);
    const Real centre = move * side + (low + side / 2);
    const Real reach = exponential(growth > most ? most : growth) * side / 2;
    const auto limit = static_cast<Real>(axis == 0 ? params_.image_width : params_.image_height);
    return {low, high, clip(centre - reach, limit), clip(centre + reach, limit)};
  }

  SCENEOPS_INLINE static Real sigmoid(Real logit) { return 1 / (1 + exponential(-logit)); }

  // The devices' float32 functions differ in the last bit, which could reorder the detections.
  SCENEOPS_INLINE static Real exponential(Real value) {
    return static_cast<Real>(exp(static_cast<double>(value)));
  }

  // NaN stays NaN.
  SCENEOPS_INLINE static Real clip(Real value, Real limit) {
    return value < 0 ? 0 : value > limit ? limit : value;
  }

  SCENEOPS_INLINE const AnchorLevel& level() const { return params_.levels[level_]; }

  SCENEOPS_INLINE const int64_t* picks() const {
    return params_.picks + image_ * params_.picks_per_image + level().first_pick;
  }

  SCENEOPS_INLINE Real read(const Map& map, const void* bias, int channel) const {
    const auto value = static_cast<Real>(*map.at<T>(image_, channel, y_, x_));
    return bias ? value + static_cast<const Real*>(bias)[channel] : value;
  }

  // A binary search. Without a sign, the -1 after the picks keeps them in order.
  SCENEOPS_INLINE bool is_picked(int label) const {
    if (level().picks == 0) return true;
    const auto pair = static_cast<uint32_t>(anchor_ * params_.classes + label);
    const int64_t* first = picks();
    for (int length = level().picks; length > 1; length -= length / 2) {
      if (static_cast<uint32_t>(first[length / 2]) <= pair) first += length / 2;
    }
    return static_cast<uint32_t>(*first) == pair;
  }

  const CandidateParams& params_;
  int64_t row_;
  int64_t image_;
  int level_ = 0;
  int pick_ = -1;  // The row's only pair, in a level that has a row for each pick.
  int anchor_;     // In the level; negative in a spare row.
  int cell_;
  int y_;
  int x_;
};

template <class T>
struct WriteProposal : ProposalParams {
  SCENEOPS_INLINE void operator()(int64_t row) const {
    using Real = OpMath<T>;
    CandidateRow<T>(*this, row)
        .write_proposal(static_cast<Real>(least_score), static_cast<Real>(least_side));
  }
};

}  // namespace sceneops::detection_ops
