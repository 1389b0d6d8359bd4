// Sort keys: for the visiting order, and for an order that brings similar boxes together.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/bits.h"
#include "ops/nms/hull.h"

namespace sceneops::nms_ops {

// Rises as the score falls. NaN of either sign comes first, and the two zeros are equal.
template <class T>
SCENEOPS_INLINE BitsOf<T> score_key(T score) {
  constexpr BitsOf<T> kSign = BitsOf<T>{1} << (8 * sizeof(T) - 1);
  const BitsOf<T> bits = bits_of(score);
  const BitsOf<T> magnitude = bits & ~kSign;
  if (magnitude > bits_of<T>(kInfinity)) return 0;
  return (bits & kSign) != 0 ? kSign + magnitude : kSign - magnitude;
}

constexpr int kPositionBits = 19;
constexpr int kSizeBits = 7;
constexpr int kShapeBits = 3;
constexpr int kLabelBits = 8;
constexpr int kUnlabelledKeyBits = kShapeBits + kSizeBits + 2 * kPositionBits;

// Where places are measured from, since they grow coarser with distance.
struct Origin {
  float x;
  float y;
};

// The median corner of three hulls, so that one outlier does not move it.
SCENEOPS_INLINE Origin origin_among(const Hull& first, const Hull& second, const Hull& third) {
  const Outline& a = first.outline;
  const Outline& b = second.outline;
  const Outline& c = third.outline;
  return {max(min(a.x1, b.x1), min(max(a.x1, b.x1), c.x1)),
          max(min(a.y1, b.y1), min(max(a.y1, b.y1), c.y1))};
}

// A centre in sixteenths of the power of two that has this biased exponent, ever coarser beyond a
// thousand of those. Needing no extent of the whole set, it is not spoilt by outliers.
SCENEOPS_INLINE uint32_t scaled_position(float low, float high, float origin, int exponent) {
  constexpr int kMantissaBits = 14;
  constexpr float kFirstStep = 1 << kMantissaBits;
  constexpr uint32_t kMiddle = 1 << (kPositionBits - 1);
  const auto unit = from_bits<float>(min(max(exponent, 1), 254) << 23);
  const float centre = low / 2 + high / 2 - origin;
  const uint32_t distance = bits_of(fabsf(centre) / unit * 16 + kFirstStep) - bits_of(kFirstStep);
  const uint32_t steps = min(distance >> (23 - kMantissaBits), kMiddle - 1);
  return centre < 0 ? kMiddle - 1 - steps : kMiddle + steps;
}

// The place on a Hilbert curve, whose runs are more compact than a Morton curve's.
SCENEOPS_INLINE uint64_t curve_index(uint32_t x, uint32_t y) {
  uint64_t index = 0;
  for (int bit = kPositionBits - 1; bit >= 0; --bit) {
    const uint32_t right = x >> bit & 1;
    const uint32_t up = y >> bit & 1;
    index = index << 2 | (right << 1 | (right ^ up));
    // The lower quadrants hold the curve mirrored in a diagonal.
    const uint32_t change = (x ^ y ^ (0 - right)) & (up - 1);
    x ^= change;
    y ^= change;
  }
  return index;
}

// Orders by label, shape and octave of size, then along the curve. Only speed depends on it.
// Without labels, it has kUnlabelledKeyBits.
SCENEOPS_INLINE uint64_t place_key(const Hull& hull, Origin origin) {
  if (hull.is_inert()) return (uint64_t{1} << kUnlabelledKeyBits) - 1;
  const Outline& box = hull.outline;
  // A float's bits are close to its logarithm.
  const auto width = static_cast<int>(bits_of(box.x2 - box.x1));
  const auto height = static_cast<int>(bits_of(box.y2 - box.y1));
  // Under a negative threshold outlines are empty, and only the quota tells hulls apart.
  const int size = hull.quota < 0 ? 1 : (width / 2 + height / 2) >> 23;
  // Each class is one more to search, so all shapes from 1:8 to 8:1 share one.
  constexpr int kOctavesOfAShape = 6;
  const int shape = floor_div(((width - height) >> 23) + kOctavesOfAShape / 2, kOctavesOfAShape);
  const int stretch = shape * kOctavesOfAShape / 2;

  uint64_t key = hull.label >> (31 - kLabelBits);
  key = key << kShapeBits | (shape & ((1 << kShapeBits) - 1));
  key = key << kSizeBits | (size & ((1 << kSizeBits) - 1));
  return key << 2 * kPositionBits |
         curve_index(scaled_position(box.x1, box.x2, origin.x, size + stretch),
                     scaled_position(box.y1, box.y2, origin.y, size - stretch));
}

}  // namespace sceneops::nms_ops
