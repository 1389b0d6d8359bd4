// The detection family's kernel entry points. Arguments have been checked. Maps have any strides,
// and on the CPU they are float32 or float64. Everything else is contiguous.

#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "ops/common/accessor.h"
#include "ops/common/device.h"

namespace sceneops::detection_ops {

// The levels of a pyramid travel as kernel parameters.
constexpr int kMaxLevels = 16;
// One image's part of a map is indexed in 32 bits, with room to round up.
constexpr int64_t kMaxValues = int64_t{1} << 30;

struct Map : Accessor {
  int height = 0;
  int width = 0;
};

struct TopKLevel {
  Map scores;
  int k;
  int64_t first_pick;  // In an image's row of picks.
};

// As topk_map in operators.h, for each level. No map is empty, and no k is 0.
struct TopKParams {
  Dtype dtype;
  int64_t images;
  int channels;  // Of each map and of the bias. Those past items * group are ignored.
  int items;     // Of a pixel.
  int group;
  const void* bias;  // In the opmath type, or null.
  std::optional<double> threshold;
  int64_t* picks;
  int64_t picks_per_image;
  int level_count = 0;
  TopKLevel levels[kMaxLevels] = {};
};

// A score is above the threshold if it is at least this, which is NaN if no score can be.
template <class T>
T least_score(std::optional<double> threshold) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  constexpr double kLargest = std::numeric_limits<T>::max();
  if (!threshold) return -kInfinity;
  if (*threshold == kInfinity) return std::numeric_limits<T>::quiet_NaN();
  const auto nearest = static_cast<T>(max(-kLargest, min(*threshold, kLargest)));
  return nearest > *threshold ? nearest : std::nextafter(nearest, kInfinity);
}

void select_topk(Cpu cpu, const TopKParams& params);
void select_topk(const Gpu& gpu, const TopKParams& params);

struct AnchorLevel {
  Map logits;
  Map deltas;
  int row_step;  // Between anchors, in pixels of the image.
  int column_step;
  int anchors;
  int64_t first_anchor;
  int rows;
  int64_t first_row;
  int picks;  // 0 if every pair is a candidate.
  int64_t first_pick;
};

// As anchor_candidates in operators.h. Biases, cells and results have the maps' opmath type.
struct CandidateParams {
  Dtype dtype;
  int64_t images;
  int cell_count;
  int classes;
  const void* class_bias;  // Either may be null.
  const void* box_bias;
  const void* cells;
  int image_height;
  int image_width;
  double logit_threshold;
  double max_log_growth;
  void* boxes;
  void* scores;
  void* anchors;
  int64_t* indices;
  int64_t rows_per_image;
  const int64_t* picks = nullptr;  // From select_topk.
  int64_t picks_per_image = 0;
  int level_count = 0;
  AnchorLevel levels[kMaxLevels] = {};
};

void write_candidates(Cpu cpu, const CandidateParams& params);
void write_candidates(const Gpu& gpu, const CandidateParams& params);

// As anchor_proposals in operators.h. Every level has the same number of rows, `scores` takes the
// logits, and there are no `anchors` or `indices`.
struct ProposalParams : CandidateParams {
  double least_score;
  double least_side;
};

void write_proposals(Cpu cpu, const ProposalParams& params);
void write_proposals(const Gpu& gpu, const ProposalParams& params);

// Boxes and scores are float32 or float64, and have `rows` rows an image.
struct FinishParams {
  Dtype dtype;
  int64_t images;
  int64_t rows;
  const void* boxes;
  const void* scores;
  const int64_t* counts;
  const bool* in_range;
  double scales[2];  // Along x and y.
  void* new_boxes;
  void* new_scores;
  int64_t* new_counts;
};

// An image's items are its rows, and then its count.
template <class T>
struct FinishItem : FinishParams {
  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t image = item / (rows + 1);
    const bool is_valid = in_range[image];
    if (item % (rows + 1) == rows) {
      new_counts[image] = is_valid ? counts[image] : -1;
      return;
    }
    const int64_t row = item - image;
    SCENEOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const T corner = static_cast<const T*>(boxes)[4 * row + i] * static_cast<T>(scales[i % 2]);
      static_cast<T*>(new_boxes)[4 * row + i] = is_valid ? corner : NAN;
    }
    static_cast<T*>(new_scores)[row] = is_valid ? static_cast<const T*>(scores)[row] : NAN;
  }
};

void finish_rows(Cpu cpu, const FinishParams& params);
void finish_rows(const Gpu& gpu, const FinishParams& params);

struct Region {
  int top;
  int left;
  int height;
  int width;
};

// The parts of a packed map. It and all the maps that go with it are contiguous in NHWC order, and
// none is empty.
struct Packing {
  Dtype dtype;
  int64_t images;
  int channels;
  int height;
  int width;
  int region_count;
  Region regions[kMaxLevels];

  // The index of the region that holds a pixel, or -1.
  SCENEOPS_INLINE int region_at(int row, int column) const {
    for (int i = 0; i < region_count; ++i) {
      const Region& region = regions[i];
      if (is_inside(row - region.top, region.height) &&
          is_inside(column - region.left, region.width)) {
        return i;
      }
    }
    return -1;
  }

  SCENEOPS_INLINE int64_t pixels() const { return images * height * width; }
};

struct PackParams : Packing {
  void* packed;
  void* residual;
  double lowest;
  const void* maps[kMaxLevels] = {};
};

void pack_regions(Cpu cpu, const PackParams& params);
void pack_regions(const Gpu& gpu, const PackParams& params);

struct GroupNormParams : Packing {
  const void* input;
  void* output;
  int groups;
  const void* weight;  // Both in the opmath type.
  const void* bias;
  double epsilon;
};

void normalize_groups(Cpu cpu, const GroupNormParams& params);
void normalize_groups(const Gpu& gpu, const GroupNormParams& params);

}  // namespace sceneops::detection_ops
