// The boxes that NMS chooses among, in their own type, and the exact rule by which one suppresses
// another.

#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/nms/kernels.h"
#include "ops/nms/rotated_box.h"
#include "ops/nms/upright_box.h"

namespace sceneops::nms_ops {

// Box is an UprightBox or a RotatedBox.
template <class Box>
struct Candidate {
  Box box;
  int64_t label;
};

template <class Box>
class IouRule {
  using T = typename Box::Value;

 public:
  explicit IouRule(double threshold) : threshold_(rounded_down(threshold)) {
    // The slack covers the rounding of an IoU. Near a threshold of 0 none would, so any overlap
    // passes.
    constexpr double kSlack = 0x1p-8;
    if (threshold >= kSlack && threshold < 1) {
      min_overlap_per_area_ = static_cast<T>(threshold / (1 + threshold) * (1 - kSlack));
    }
  }

  T threshold() const { return threshold_; }

  SCENEOPS_INLINE bool suppresses(const Candidate<Box>& higher, const Candidate<Box>& lower) const {
    if (higher.label != lower.label) return false;
    const T overlap = higher.box.intersection(lower.box);
    const T united = higher.box.area() + lower.box.area() - overlap;
    // The result of the division, which is slow on a GPU for a zero.
    if (overlap == 0) return threshold_ < 0 && (united < 0 || united > 0);
    return overlap / united > threshold_;
  }

  SCENEOPS_INLINE Proxy proxy(const Candidate<Box>& candidate, int32_t rank) const {
    const T area = candidate.box.area();
    Proxy proxy{{0, 0, 0, 0}, kInfinity, hashed(candidate.label), rank, -kInfinity};
    if (threshold_ < 0) {
      // Distance does not matter. Only two boxes without area, whose IoU is NaN, can be rejected.
      if (area == 0) proxy.min_overlap = 0;
      if (area < 0 || area > 0) proxy.min_overlap = -kInfinity;
    } else if (threshold_ < 1 && candidate.box.has_inside() && area > 0 && area < kInfinite) {
      proxy.aabb = candidate.box.aabb();
      // Near the ends of float32's range, where products round coarsely, any overlap passes.
      const T min_overlap = area * min_overlap_per_area_;
      proxy.min_overlap =
          min_overlap > 0x1p-100F && min_overlap < 0x1p120F ? static_cast<float>(min_overlap) : 0;
      proxy.suppressor_min_overlap = proxy.min_overlap * static_cast<float>(threshold_);
    }
    return proxy;
  }

 private:
  static constexpr T kInfinite = kInfinity;

  // Comparing with the result in T is the same as comparing with the threshold in double.
  static T rounded_down(double threshold) {
    constexpr double kLargest = std::numeric_limits<T>::max();
    if (threshold > kLargest) return kInfinite;
    if (threshold < -kLargest) return -kInfinite;
    const auto nearest = static_cast<T>(threshold);
    return nearest > threshold ? std::nextafter(nearest, -kInfinite) : nearest;
  }

  // Fibonacci hashing, which spreads consecutive labels evenly over the top bits.
  SCENEOPS_INLINE static int32_t hashed(int64_t label) {
    const auto bits = static_cast<uint64_t>(label);
    return static_cast<int32_t>((bits ^ (bits >> 32)) * 0x9e3779b97f4a7c15 >> 33);
  }

  T threshold_;
  T min_overlap_per_area_ = 0;
};

// Reads a call's candidates by image and id.
template <class BoxType>
struct Candidates {
  using Box = BoxType;

  explicit Candidates(const NmsParams& params)
      : layout(params.layout),
        rows(static_cast<const typename Box::Value*>(params.boxes.data)),
        labels(params.labels),
        is_class_agnostic(params.is_class_agnostic),
        rule(params.iou_threshold) {}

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
  IouRule<Box> rule;
};

// Returns run(candidates), with the candidates in their own type.
template <class Run>
auto with_candidates(const NmsParams& params, Run run) {
  return dispatch_float(params.boxes.element_bytes, [&]<class T>(T) {
    return params.is_rotated ? run(Candidates<RotatedBox<T>>(params))
                             : run(Candidates<UprightBox<T>>(params));
  });
}

}  // namespace sceneops::nms_ops
