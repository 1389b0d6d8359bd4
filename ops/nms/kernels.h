// The NMS family's kernel entry points. Arguments have been checked, no tensor is empty, and all
// are contiguous.

#pragma once

#include <cstdint>
#include <optional>

#include "ops/common/accessor.h"
#include "ops/common/device.h"

namespace sceneops::nms_ops {

// Candidates of one image are counted in 32 bits, with room to round up.
constexpr int64_t kMaxCandidates = int64_t{1} << 30;

// An image has `rows` times `classes` candidates, and a candidate's id is row * classes + class.
struct Layout {
  int64_t images = 1;
  int rows = 0;
  int classes = 1;
  bool has_box_per_class = false;

  SCENEOPS_INLINE int candidates() const { return rows * classes; }

  SCENEOPS_INLINE int64_t box_index(int64_t image, int id) const {
    return has_box_per_class ? image * candidates() + id : image * rows + id / classes;
  }
};

struct NmsParams {
  Layout layout;
  Matrix boxes = {};  // Each is float32 or float64.
  Matrix scores = {};
  double iou_threshold;
  bool is_rotated = false;
  const int64_t* labels = nullptr;  // One for each id; null to label by class.
  bool is_class_agnostic = false;
  std::optional<double> score_threshold = std::nullopt;
};

// Writes the kept ids of a single image, best first, and returns their number. On CUDA it waits
// only for that number; the ids follow in stream order.
int64_t suppress(Cpu cpu, const NmsParams& params, int64_t* kept);
int64_t suppress(const Gpu& gpu, const NmsParams& params, int64_t* kept);

// Moves floating-point values of any width unchanged.
struct ValueCopier {
  const void* source;
  void* target;
  int value_bytes;

  // A negative `from` stands for zero.
  SCENEOPS_INLINE void copy(int64_t from, int64_t to) const {
    if (value_bytes == 2) return copy_as<uint16_t>(from, to);
    return value_bytes == 4 ? copy_as<float>(from, to) : copy_as<double>(from, to);
  }

 private:
  template <class T>
  SCENEOPS_INLINE void copy_as(int64_t from, int64_t to) const {
    static_cast<T*>(target)[to] = from < 0 ? T{0} : static_cast<const T*>(source)[from];
  }
};

// The results of the padded operators.
struct PaddedResults {
  Layout layout;
  int max_output;
  int box_columns;
  ValueCopier boxes;
  ValueCopier scores;
  int64_t* labels;
  int64_t* indices;  // Holds each image's kept ids until its rows are written.
  int64_t* counts;

  // Fills one row, once the image's count and kept ids are known.
  SCENEOPS_INLINE void write(int64_t image, int position) const {
    const int64_t row = image * max_output + position;
    write(image, position, position < counts[image] ? static_cast<int>(indices[row]) : -1);
  }

  // The same for a given id. A negative one is padding.
  SCENEOPS_INLINE void write(int64_t image, int position, int id) const {
    const int64_t row = image * max_output + position;
    const bool is_padding = id < 0;
    const int64_t box = layout.box_index(image, id) * box_columns;
    for (int column = 0; column < box_columns; ++column) {
      boxes.copy(is_padding ? -1 : box + column, row * box_columns + column);
    }
    scores.copy(is_padding ? -1 : image * layout.candidates() + id, row);
    labels[row] = is_padding ? -1 : id % layout.classes;
    indices[row] = is_padding ? -1 : id / layout.classes;
  }
};

void suppress_padded(Cpu cpu, const NmsParams& params, const PaddedResults& results);
void suppress_padded(const Gpu& gpu, const NmsParams& params, const PaddedResults& results);

enum class SoftMethod : uint8_t { kNaive, kLinear, kGaussian };

// How a pick of Soft-NMS lowers other scores.
struct Decay {
  SoftMethod method;
  double sigma;
  double min_score;
  int offset;
};

// Boxes and scores have one type. With labels, there is one image, and room for all its boxes.
struct SoftNmsParams : NmsParams, Decay {
  void* final_scores;  // Gets each pick's score by image and id, for the results to copy.
};

void soft_suppress(Cpu cpu, const SoftNmsParams& params, const PaddedResults& results);
void soft_suppress(const Gpu& gpu, const SoftNmsParams& params, const PaddedResults& results);

enum class Measure : uint8_t { kIou, kIou3d, kIntersection };

// Both sets of boxes and the results have one type.
struct IouParams {
  Matrix boxes1;
  Matrix boxes2;
  void* ious;
  bool is_aligned;
  Measure measure = Measure::kIou;
};

void rotated_ious(Cpu cpu, const IouParams& params);
void rotated_ious(const Gpu& gpu, const IouParams& params);

// The gradient of the `own` rotated boxes, given that of their intersections with the others. All
// have one type. Either set may be empty.
struct IntersectionGradientParams {
  Matrix own;
  Matrix others;
  const void* grad;
  int64_t own_stride;  // In `grad`.
  int64_t other_stride;
  bool is_aligned;
  void* grad_own;
};

void intersection_gradient(Cpu cpu, const IntersectionGradientParams& params);
void intersection_gradient(const Gpu& gpu, const IntersectionGradientParams& params);

// Points and 3-D boxes have one type.
struct LocateParams {
  Matrix points;
  Matrix boxes;
  int64_t cloud_points;
  int64_t cloud_boxes;
  bool is_mask;
  void* result;  // A bool for each point and box of its cloud, or else each point's int64 box.
};

void locate_points(Cpu cpu, const LocateParams& params);
void locate_points(const Gpu& gpu, const LocateParams& params);

}  // namespace sceneops::nms_ops
