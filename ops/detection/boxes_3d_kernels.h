// The kernel entry points of boxes_3d.h, and the work of one item, which all devices share.

#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {

constexpr int kBoxValues = 7;
constexpr int kFootprintValues = 5;
constexpr int kDirections = 2;
// A pixel's anchors travel as kernel parameters.
constexpr int kMaxAnchors3d = 64;

struct Anchor3d {
  static constexpr int kValues = 5;

  double bottom;
  double size[3];
  double yaw;
};

// The bias and the results have the maps' opmath type.
struct Decode3dParams {
  Dtype dtype;
  Map logits;
  Map deltas;
  Map directions;
  const void* bias;  // Or null.
  const int64_t* picks;
  int64_t rows;  // Of all images.
  int64_t rows_per_image;
  int classes;
  int anchor_count;
  double low[2];  // Along x and y.
  double step[2];
  double direction_offset;
  void* boxes;
  void* footprints;
  void* scores;
  Anchor3d anchors[kMaxAnchors3d] = {};
};

// It works in float64, so that float32 results do not show how the devices' functions differ.
template <class T>
struct DecodeBox3d : Decode3dParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE void operator()(int64_t row) const {
    Real* const box = static_cast<Real*>(boxes) + row * kBoxValues;
    Real* const footprint = static_cast<Real*>(footprints) + row * kFootprintValues;
    Real* const score = static_cast<Real*>(scores) + row * classes;
    if (!is_inside(picks[row], int64_t{logits.height} * logits.width * anchor_count)) {
      for (int i = 0; i < kBoxValues; ++i) box[i] = 0;
      for (int i = 0; i < kFootprintValues; ++i) footprint[i] = 0;
      for (int label = 0; label < classes; ++label) score[label] = -INFINITY;
      return;
    }

    const auto pick = static_cast<int>(picks[row]);
    const int64_t image = row / rows_per_image;
    const int kind = pick % anchor_count;
    const int x = pick / anchor_count % logits.width;
    const int y = pick / anchor_count / logits.width;
    // `before` counts an anchor's values in the earlier maps, and `count` those in this one.
    const auto read = [&](const Map& map, int before, int count, int index) -> double {
      const int channel = kind * count + index;
      const auto value = static_cast<Real>(*map.at<T>(image, channel, y, x));
      return value + (bias ? static_cast<const Real*>(bias)[anchor_count * before + channel] : 0);
    };
    double delta[kBoxValues];
    SCENEOPS_UNROLL
    for (int i = 0; i < kBoxValues; ++i) delta[i] = read(deltas, classes, kBoxValues, i);
    const bool is_reversed = read(directions, classes + kBoxValues, kDirections, 1) >
                             read(directions, classes + kBoxValues, kDirections, 0);
    for (int label = 0; label < classes; ++label) {
      score[label] = static_cast<Real>(1 / (1 + exp(-read(logits, 0, classes, label))));
    }

    constexpr double kPi = std::numbers::pi;
    const Anchor3d& anchor = anchors[kind];
    const double diagonal = sqrt(anchor.size[0] * anchor.size[0] + anchor.size[1] * anchor.size[1]);
    const double height = anchor.size[2] * exp(delta[5]);
    const double yaw = anchor.yaw + delta[6];
    const double half_turns = (is_reversed ? 1 : 0) - floor((yaw - direction_offset) / kPi);
    box[0] = footprint[0] = static_cast<Real>(low[0] + (x + 0.5) * step[0] + delta[0] * diagonal);
    box[1] = footprint[1] = static_cast<Real>(low[1] + (y + 0.5) * step[1] + delta[1] * diagonal);
    box[2] = static_cast<Real>(anchor.bottom + (0.5 + delta[2]) * anchor.size[2] - height / 2);
    box[3] = footprint[2] = static_cast<Real>(anchor.size[0] * exp(delta[3]));
    box[4] = footprint[3] = static_cast<Real>(anchor.size[1] * exp(delta[4]));
    box[5] = static_cast<Real>(height);
    box[6] = static_cast<Real>(yaw + kPi * half_turns);
    footprint[4] = static_cast<Real>(yaw);
  }
};

void decode_rows_3d(Cpu cpu, const Decode3dParams& params);
void decode_rows_3d(const Gpu& gpu, const Decode3dParams& params);

// Boxes and scores are float32 or float64.
struct ListParams {
  Dtype dtype;
  int64_t images;
  int64_t candidates;  // These three count an image's rows.
  int64_t kept;
  int64_t listed;
  int64_t columns;
  const void* boxes;
  const void* scores;
  const int64_t* labels;
  const int64_t* indices;
  const int64_t* counts;
  void* listed_boxes;
  void* listed_scores;
  int64_t* listed_labels;
  int64_t* listed_counts;
};

template <class T>
struct RowLister : ListParams {
  SCENEOPS_INLINE int64_t count_of(int64_t image) const {
    return min(max<int64_t>(counts[image], 0), kept);
  }

  // How many of the image's first rows are sorted by class. The others stay where they are.
  SCENEOPS_INLINE int64_t rows_to_sort(int64_t image) const {
    return count_of(image) <= listed ? count_of(image) : 0;
  }

  // Writes one of the image's first `listed` rows as its result's `new_row`.
  SCENEOPS_INLINE void move(int64_t image, int64_t row, int64_t new_row) const {
    const int64_t count = count_of(image);
    const bool is_padding = row >= count;
    const int64_t label = is_padding ? -1 : labels[image * kept + row];
    const int64_t index = is_padding ? -1 : indices[image * kept + row];
    const T score = is_padding ? 0 : static_cast<const T*>(scores)[image * kept + row];
    const int64_t place = image * listed + new_row;
    for (int64_t column = 0; column < columns; ++column) {
      static_cast<T*>(listed_boxes)[place * columns + column] =
          is_inside(index, candidates)
              ? static_cast<const T*>(boxes)[(image * candidates + index) * columns + column]
              : 0;
    }
    static_cast<T*>(listed_scores)[place] = score;
    listed_labels[place] = label;
    if (row == 0) listed_counts[image] = min(count, listed);
  }
};

void list_rows(Cpu cpu, const ListParams& params);
void list_rows(const Gpu& gpu, const ListParams& params);

}  // namespace sceneops::detection_ops
