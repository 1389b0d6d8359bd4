// The kernel entry points of centers.h, and the work of one item, which all devices share. Where
// `lanes` threads share an item, each takes every so many of its elements, and the CPU has one.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/detection/boxes_3d_kernels.h"

namespace sceneops::detection_ops {

constexpr int kTaps = 9;
constexpr int kCenterValues = 8;  // Those that make a box's first seven.
// What is known of each task, and of each value of the branches, travels as kernel parameters.
constexpr int kMaxTasks = 128;
constexpr int kMaxBranchValues = 64;

struct Pixel {
  int y;
  int x;

  SCENEOPS_INLINE Pixel at_tap(int tap) const { return {y + tap / 3 - 1, x + tap % 3 - 1}; }
};

// A list holds the picks of one image and task. Rows count through all lists.
struct Picks {
  const int64_t* picks;
  int64_t images;
  int64_t tasks;
  int64_t length;  // Of a list.
  int classes;
  int height;
  int width;

  SCENEOPS_INLINE int64_t lists() const { return images * tasks; }
  SCENEOPS_INLINE int64_t rows() const { return lists() * length; }

  SCENEOPS_INLINE bool has(Pixel pixel) const {
    return is_inside(pixel.y, height) && is_inside(pixel.x, width);
  }

  // For a pick that is no pixel, one that two convolutions cannot reach the map from.
  SCENEOPS_INLINE Pixel pixel_of(int64_t row) const {
    if (!is_inside(picks[row], int64_t{height} * width * classes)) return {-3, -3};
    const int cell = static_cast<int>(picks[row]) / classes;
    return {cell / width, cell % width};
  }
};

// The first convolution's input as a matrix for each task: (T, B, K, second tap, first tap, C).
struct PatchParams : Picks {
  const void* features;  // Contiguous in NHWC order.
  void* patches;
  int64_t pixel_bytes;

  SCENEOPS_INLINE int64_t patch_pixels() const { return rows() * kTaps * kTaps; }

  // What a pixel of the patches copies, or null for padding.
  SCENEOPS_INLINE const char* source_of(int64_t patch_pixel) const {
    const auto taps = static_cast<int>(patch_pixel % (kTaps * kTaps));
    const int64_t patch = patch_pixel / (kTaps * kTaps);
    const int64_t image = patch / length % images;
    const int64_t task = patch / length / images;
    const int64_t row = (image * tasks + task) * length + patch % length;
    const Pixel pixel = pixel_of(row).at_tap(taps / kTaps).at_tap(taps % kTaps);
    if (!has(pixel)) return nullptr;
    return static_cast<const char*>(features) +
           ((image * height + pixel.y) * width + pixel.x) * pixel_bytes;
  }
};

void copy_patches(Cpu cpu, const PatchParams& params);
void copy_patches(const Gpu& gpu, const PatchParams& params);

// All are float32 or float64.
struct BranchParams : Picks {
  Dtype dtype;
  const void* products;  // Of the first convolution: (T, B, K, second tap, N, D).
  const void* first_bias;
  const void* second_weight;
  const void* second_bias;
  void* values;
  int branches;
  int64_t depth;
  int value_count;
  int branch_of[kMaxBranchValues] = {};
};

// An item is one value of one row.
template <class T>
struct BranchSum : BranchParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE Real part(int64_t item, int lane, int lanes) const {
    const int64_t row = item / value_count;
    const auto value = static_cast<int>(item % value_count);
    const int64_t task = row / length % tasks;
    const int64_t patch = (task * images + row / length / tasks) * length + row % length;
    const int branch = branch_of[value];
    const T* const product =
        static_cast<const T*>(products) + (patch * kTaps * branches + branch) * depth;
    const Real* const bias =
        static_cast<const Real*>(first_bias) + (task * branches + branch) * depth;
    const int64_t filter = task * value_count + value;
    const Real* const weight = static_cast<const Real*>(second_weight) + filter * kTaps * depth;
    const Pixel pixel = pixel_of(row);

    Real sum = lane == 0 ? static_cast<const Real*>(second_bias)[filter] : 0;
    for (int64_t channel = lane; channel < depth; channel += lanes) {
      SCENEOPS_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const Real input =
            static_cast<Real>(product[tap * branches * depth + channel]) + bias[channel];
        const bool is_zero = input < 0 || !has(pixel.at_tap(tap));
        sum += (is_zero ? 0 : input) * weight[tap * depth + channel];
      }
    }
    return sum;
  }
};

void sum_branches(Cpu cpu, const BranchParams& params);
void sum_branches(const Gpu& gpu, const BranchParams& params);

// The decoded rows, in float32 or float64. A row that is dropped has the score -inf.
struct Centers : Picks {
  Dtype dtype;
  int64_t columns;  // Of a box.
  void* boxes;
  void* scores;
  int64_t* labels;
};

struct DecodeCentersParams : Centers {
  const void* heatmaps;
  const void* values;
  void* footprints;
  double low[2];  // Along x and y.
  double step[2];
  double bounds[6] = {};
  int64_t first_labels[kMaxTasks + 1] = {};
};

// It works in float64, so that float32 results do not show how the devices' functions differ.
template <class T>
struct DecodeCenter : DecodeCentersParams {
  SCENEOPS_INLINE void operator()(int64_t row) const {
    const T* const value = static_cast<const T*>(values) + row * (columns + 1);
    const auto read = [&](int index) -> double { return value[index]; };
    const Pixel pixel = pixel_of(row);
    const T center[] = {static_cast<T>(low[0] + (pixel.x + read(0)) * step[0]),
                        static_cast<T>(low[1] + (pixel.y + read(1)) * step[1]), value[2]};
    const double box_height = exp(read(5));
    T* const box = static_cast<T*>(boxes) + row * columns;
    T* const footprint = static_cast<T*>(footprints) + row * kFootprintValues;
    box[0] = footprint[0] = center[0];
    box[1] = footprint[1] = center[1];
    box[2] = static_cast<T>(center[2] - box_height / 2);
    box[3] = footprint[2] = static_cast<T>(exp(read(3)));
    box[4] = footprint[3] = static_cast<T>(exp(read(4)));
    box[5] = static_cast<T>(box_height);
    box[6] = footprint[4] = static_cast<T>(atan2(read(6), read(7)));
    for (int64_t column = kBoxValues; column < columns; ++column) box[column] = value[column + 1];

    const int64_t list = row / length;
    const int64_t task = list % tasks;
    const int64_t kind = picks[row] % classes;
    labels[row] = first_labels[task] + kind;
    bool is_candidate = has(pixel) && labels[row] < first_labels[task + 1];
    SCENEOPS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      is_candidate &= center[axis] >= static_cast<T>(bounds[axis]) &&
                      center[axis] <= static_cast<T>(bounds[3 + axis]);
    }
    T score = -INFINITY;
    if (is_candidate) {
      const int64_t place = ((list * classes + kind) * height + pixel.y) * width + pixel.x;
      const double logit = static_cast<const T*>(heatmaps)[place];
      score = static_cast<T>(1 / (1 + exp(-logit)));
    }
    static_cast<T*>(scores)[row] = score;
  }
};

void decode_centers(Cpu cpu, const DecodeCentersParams& params);
void decode_centers(const Gpu& gpu, const DecodeCentersParams& params);

// What NMS keeps of each list: its first counts[list] indices, best first.
struct KeptCenters : Centers {
  int64_t most;
  int64_t* indices;
  int64_t* counts;
};

struct CircleParams : KeptCenters {
  double score_threshold;
  double squared_radii[kMaxTasks] = {};
};

// Circle NMS keeps one box in each round, so a list takes at most `most` sweeps, and no sort.
template <class T>
struct CircleNms : CircleParams {
  struct Entry {
    T score;
    int index;  // -1 for none.

    SCENEOPS_INLINE bool precedes(const Entry& other) const {
      return score > other.score || (score == other.score && index < other.index);
    }
  };

  // It precedes all that do not pass the threshold.
  SCENEOPS_INLINE Entry none() const { return {static_cast<T>(score_threshold), -1}; }

  // Drops the lane's boxes that `kept` suppresses, and returns the best of those that remain.
  SCENEOPS_INLINE Entry sweep(int64_t list, Entry kept, int lane, int lanes) const {
    T* const score = static_cast<T*>(scores) + list * length;
    const T* const box = static_cast<const T*>(boxes) + list * length * columns;
    const auto limit = static_cast<T>(squared_radii[list % tasks]);
    Entry best = none();
    for (int index = lane; index < length; index += lanes) {
      const Entry entry{score[index], index};
      if (kept.index >= 0) {
        if (!kept.precedes(entry)) continue;
        const T dx = box[index * columns] - box[kept.index * columns];
        const T dy = box[index * columns + 1] - box[kept.index * columns + 1];
        if (dx * dx + dy * dy <= limit) {
          score[index] = -INFINITY;
          continue;
        }
      }
      if (entry.precedes(best)) best = entry;
    }
    return best;
  }

  // best_of(entry) gives every lane the best of all lanes' entries.
  template <class BestOf>
  SCENEOPS_INLINE void suppress(int64_t list, int lane, int lanes, BestOf best_of) const {
    Entry kept = none();
    int64_t count = 0;
    for (; count < most; ++count) {
      kept = best_of(sweep(list, kept, lane, lanes));
      if (kept.index < 0) break;
      if (lane == 0) indices[list * most + count] = kept.index;
    }
    if (lane == 0) counts[list] = count;
  }
};

void suppress_circles(Cpu cpu, const CircleParams& params);
void suppress_circles(const Gpu& gpu, const CircleParams& params);

struct ListCentersParams : KeptCenters {
  void* listed_boxes;
  void* listed_scores;
  int64_t* listed_labels;
  int64_t* listed_counts;
};

// An item is a row of the result.
template <class T>
struct ListCenter : ListCentersParams {
  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t image = item / (tasks * most);
    const int64_t place = item % (tasks * most);
    int64_t row = -1;
    int64_t count = 0;
    for (int64_t list = image * tasks; list < (image + 1) * tasks; ++list) {
      if (is_inside(place - count, counts[list])) {
        row = list * length + indices[list * most + place - count];
      }
      count += counts[list];
    }
    for (int64_t column = 0; column < columns; ++column) {
      static_cast<T*>(listed_boxes)[item * columns + column] =
          row < 0 ? 0 : static_cast<const T*>(boxes)[row * columns + column];
    }
    static_cast<T*>(listed_scores)[item] = row < 0 ? 0 : static_cast<const T*>(scores)[row];
    listed_labels[item] = row < 0 ? -1 : labels[row];
    if (place == 0) listed_counts[image] = count;
  }
};

void list_centers(Cpu cpu, const ListCentersParams& params);
void list_centers(const Gpu& gpu, const ListCentersParams& params);

}  // namespace sceneops::detection_ops
