// When one box suppresses another, and the hulls that screen for it.

#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/nms/hull.h"

namespace sceneops::nms_ops {

// Box is an UprightBox or a RotatedBox.
template <class Box>
struct Candidate {
  Box box;
  int64_t label;
};

template <class Box>
class Rule {
  using T = typename Box::Value;

 public:
  explicit Rule(double threshold) : threshold_(rounded_down(threshold)) {
    // The slack covers the rounding of an IoU, which near a threshold of 0 no slack would.
    constexpr double kSlack = 0x1p-8;
    if (threshold >= kSlack && threshold < 1) {
      quota_per_area_ = static_cast<T>(threshold / (1 + threshold) * (1 - kSlack));
    }
  }

  SCENEOPS_INLINE bool suppresses(const Candidate<Box>& better, const Candidate<Box>& worse) const {
    if (better.label != worse.label) return false;
    const T shared = better.box.intersection(worse.box);
    const T joint = better.box.area() + worse.box.area() - shared;
    // The same as dividing, which a GPU does slowly for zeros.
    if (shared == 0) return threshold_ < 0 && (joint < 0 || joint > 0);
    return shared / joint > threshold_;
  }

  SCENEOPS_INLINE Hull hull(const Candidate<Box>& candidate, int32_t rank) const {
    const T area = candidate.box.area();
    Hull hull{{0, 0, 0, 0}, kInfinity, hashed(candidate.label), rank, -kInfinity};
    if (threshold_ < 0) {
      // Distance does not matter. Only two boxes without area, whose IoU is NaN, can be rejected.
      if (area == 0) hull.quota = 0;
      if (area < 0 || area > 0) hull.quota = -kInfinity;
    } else if (threshold_ < 1 && candidate.box.has_inside() && area > 0 && area < kInfinite) {
      hull.outline = candidate.box.outline();
      // Near the ends of float32's range, where products round coarsely, any overlap passes.
      const T quota = area * quota_per_area_;
      hull.quota = quota > 0x1p-100F && quota < 0x1p120F ? static_cast<float>(quota) : 0;
      hull.least_rival_quota = hull.quota * static_cast<float>(threshold_);
    }
    return hull;
  }

 private:
  static constexpr T kInfinite = kInfinity;

  // Comparing with this in T is comparing with the threshold as a double.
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
  T quota_per_area_ = 0;
};

}  // namespace sceneops::nms_ops
