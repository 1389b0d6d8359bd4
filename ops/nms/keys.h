// Sort keys: for the visiting order, and for an order that brings similar boxes together.

#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/nms/hull.h"

namespace sceneops::nms_ops {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
SCENEOPS_INLINE BitsOf<T> bits_of(T value) {
  BitsOf<T> bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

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
constexpr int kOctaveBits = 5;
constexpr int kLabelBits = 8;
constexpr int kUnlabelledKeyBits = 2 * (kPositionBits + kOctaveBits);

// A centre in sixteenths of the box's own size, ever coarser beyond a thousand sizes. Needing no
// extent of the whole set, it is not spoilt by outliers.
SCENEOPS_INLINE uint32_t scaled_position(float low, float high) {
  constexpr int kMantissaBits = 14;
  constexpr float kFirstStep = 1 << kMantissaBits;
  constexpr uint32_t kOrigin = 1 << (kPositionBits - 1);
  const uint32_t octave_bits = greater(bits_of(high - low) & 0x7f800000U, 0x00800000U);
  float octave;
  memcpy(&octave, &octave_bits, sizeof(octave));
  const float centre = low / 2 + high / 2;
  const uint32_t distance = bits_of(fabsf(centre) / octave * 16 + kFirstStep) - bits_of(kFirstStep);
  const uint32_t steps = lesser(distance >> (23 - kMantissaBits), kOrigin - 1);
  return centre < 0 ? kOrigin - 1 - steps : kOrigin + steps;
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

// Orders by label, then by the octaves of width and height, then along the curve. Only speed
// depends on it. Without labels, it has kUnlabelledKeyBits.
SCENEOPS_INLINE uint64_t place_key(const Hull& hull) {
  if (hull.is_inert()) return (uint64_t{1} << kUnlabelledKeyBits) - 1;
  const Outline& box = hull.outline;
  constexpr uint32_t kOctaves = 1 << kOctaveBits;
  // Under a negative threshold outlines are empty, and only the quota tells hulls apart.
  const float width = hull.quota < 0 ? 1 : box.x2 - box.x1;
  uint64_t key = hull.label >> (31 - kLabelBits);
  key = key << kOctaveBits | ((bits_of(width) >> 23) + 1) % kOctaves;
  key = key << kOctaveBits | ((bits_of(box.y2 - box.y1) >> 23) + 1) % kOctaves;
  return key << 2 * kPositionBits |
         curve_index(scaled_position(box.x1, box.x2), scaled_position(box.y1, box.y2));
}

}  // namespace sceneops::nms_ops
