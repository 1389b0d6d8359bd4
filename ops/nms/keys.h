// Sort keys: for the order of falling score, and for the BVH's order of similar, nearby boxes.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/bits.h"
#include "ops/common/spatial/hilbert.h"
#include "ops/nms/prefilter.h"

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

// Positions are measured from here, and are quantized more coarsely the further away they are.
struct Origin {
  float x;
  float y;
};

// The median corner of three boxes, so that one outlier does not move it.
SCENEOPS_INLINE Origin origin_among(const Proxy& first, const Proxy& second, const Proxy& third) {
  const Aabb& a = first.aabb;
  const Aabb& b = second.aabb;
  const Aabb& c = third.aabb;
  return {max(min(a.x1, b.x1), min(max(a.x1, b.x1), c.x1)),
          max(min(a.y1, b.y1), min(max(a.y1, b.y1), c.y1))};
}

// Quantizes a box's centre in steps of 1/16 of the power of two with this biased exponent, and ever
// more coarsely beyond 2^14 steps. It needs no extent of all the boxes, which outliers would spoil.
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

// Orders by label, aspect ratio and octave of size, and then along a Hilbert curve. Only speed
// depends on it. Without labels, it has kUnlabelledKeyBits.
SCENEOPS_INLINE uint64_t spatial_key(const Proxy& proxy, Origin origin) {
  if (proxy.is_inactive()) return (uint64_t{1} << kUnlabelledKeyBits) - 1;
  const Aabb& box = proxy.aabb;
  // A float's bits are close to its logarithm.
  const auto width = static_cast<int>(bits_of(box.x2 - box.x1));
  const auto height = static_cast<int>(bits_of(box.y2 - box.y1));
  // With a negative threshold every bounding box is empty, and only min_overlap differs.
  const int size = proxy.min_overlap < 0 ? 1 : (width / 2 + height / 2) >> 23;
  // Every bucket of aspect ratios must be searched, so all from 1:8 to 8:1 share one.
  constexpr int kOctavesOfAShape = 6;
  const int shape = floor_div(((width - height) >> 23) + kOctavesOfAShape / 2, kOctavesOfAShape);
  const int stretch = shape * kOctavesOfAShape / 2;

  uint64_t key = proxy.label >> (31 - kLabelBits);
  key = key << kShapeBits | (shape & ((1 << kShapeBits) - 1));
  key = key << kSizeBits | (size & ((1 << kSizeBits) - 1));
  uint32_t cell[] = {scaled_position(box.x1, box.x2, origin.x, size + stretch),
                     scaled_position(box.y1, box.y2, origin.y, size - stretch)};
  return key << 2 * kPositionBits | spatial::hilbert_index(cell, kPositionBits);
}

}  // namespace sceneops::nms_ops
