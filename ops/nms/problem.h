// What kernels know of an NMS call, without a torch header. Everything is contiguous.

#pragma once

#include <cstdint>
#include <optional>

#include "ops/common/accessor.h"
#include "ops/nms/rotated_box.h"
#include "ops/nms/rule.h"
#include "ops/nms/upright_box.h"

namespace sceneops::nms_ops {

// Candidates of one image are counted in 32 bits, with room to round up.
constexpr int64_t kMaxCandidates = int64_t{1} << 30;

// float32 or float64 values.
struct Reals {
  const void* data;
  int element_bytes;

  template <class T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
};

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

struct Problem {
  Layout layout;
  Reals boxes;
  Reals scores;
  double iou_threshold;
  bool is_rotated = false;
  const int64_t* labels = nullptr;  // One for each id; null to label by class.
  bool is_class_agnostic = false;
  std::optional<double> score_threshold = std::nullopt;
};

// A problem's boxes in their own type.
template <class BoxType>
struct Candidates {
  using Box = BoxType;

  explicit Candidates(const Problem& problem)
      : layout(problem.layout),
        rows(static_cast<const typename Box::Value*>(problem.boxes.data)),
        labels(problem.labels),
        is_class_agnostic(problem.is_class_agnostic),
        rule(problem.iou_threshold) {}

  SCENEOPS_INLINE const typename Box::Value* row(int64_t image, int id) const {
    return rows + layout.box_index(image, id) * Box::kColumns;
  }

  SCENEOPS_INLINE Candidate<Box> at(int64_t image, int id) const {
    const int64_t label = labels ? labels[id] : is_class_agnostic ? 0 : id % layout.classes;
    return {Box::from_row(row(image, id)), label};
  }

  Layout layout;
  const typename Box::Value* rows;
  const int64_t* labels;
  bool is_class_agnostic;
  Rule<Box> rule;
};

// Returns run(candidates), with the candidates in their own type.
template <class Run>
auto with_candidates(const Problem& problem, Run run) {
  return dispatch_float(problem.boxes.element_bytes, [&]<class T>(T) {
    return problem.is_rotated ? run(Candidates<RotatedBox<T>>(problem))
                              : run(Candidates<UprightBox<T>>(problem));
  });
}

// The boxes whose IoUs are wanted, and where those go. All three have one type.
struct IouProblem {
  Reals boxes1;
  const void* boxes2;
  void* ious;
  int64_t count1;
  int64_t count2;
  bool is_aligned;
};

}  // namespace sceneops::nms_ops
