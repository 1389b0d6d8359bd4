#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops {

// Divides non-negative ints by a number known before the launch, with a multiplication and a shift:
// a GPU takes some twenty instructions for an integer division.
class Divider {
 public:
  explicit Divider(int divisor = 1) : divisor_(divisor) {
    while ((int64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  SCENEOPS_INLINE int divisor() const { return divisor_; }

  SCENEOPS_INLINE int divide(int value) const {
    const auto bits = static_cast<uint32_t>(value);
    const auto high = static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32);
    return static_cast<int>((high + bits) >> shift_);
  }

  // Replaces `index` by the quotient, and returns the remainder.
  SCENEOPS_INLINE int divmod(int& index) const {
    const int rest = divide(index);
    const int digit = index - rest * divisor_;
    index = rest;
    return digit;
  }

 private:
  int divisor_;
  int shift_ = 0;
  uint32_t multiplier_;
};

}  // namespace sceneops
