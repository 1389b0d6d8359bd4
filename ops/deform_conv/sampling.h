// Where a deformable convolution samples its input, and how it blends. Both devices share this.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"

namespace sceneops::deform_conv_ops {

// Upper left, upper right, lower left, lower right.
constexpr int kCorners = 4;
// A Sample numbers pixels with a sign and 27 bits.
constexpr int kMaxPixels = (1 << 27) - 1;

struct Axis {
  int input;
  int output;
  int kernel;
  int stride;
  int padding;
  int dilation;
};

struct Geometry {
  Axis y;
  Axis x;
  int channels;
  int filters;
  int groups;
  int offset_groups;

  SCENEOPS_INLINE int taps() const { return y.kernel * x.kernel; }
  SCENEOPS_INLINE int input_pixels() const { return y.input * x.input; }
  SCENEOPS_INLINE int output_pixels() const { return y.output * x.output; }
  SCENEOPS_INLINE int group_channels() const { return channels / groups; }
  SCENEOPS_INLINE int offset_group_channels() const { return channels / offset_groups; }
  SCENEOPS_INLINE int samples_per_pixel() const { return offset_groups * taps(); }
  // An output pixel's column holds (groups, taps, channels of a group).
  SCENEOPS_INLINE int column_size() const { return channels * taps(); }
};

// One tap of one output pixel, for all channels of an offset group.
template <class T>
struct alignas(16) Sample {
  int code;  // The upper left pixel, above one bit for each corner that lies on the map.
  T down;
  T right;
  T mask;

  SCENEOPS_INLINE bool has(int corner) const { return (code >> corner & 1) != 0; }

  SCENEOPS_INLINE int pixel(int corner, int width) const {
    return (code >> kCorners) + corner / 2 * width + corner % 2;
  }

  SCENEOPS_INLINE T bilinear_weight(int corner) const {
    return (corner / 2 == 0 ? 1 - down : down) * (corner % 2 == 0 ? 1 - right : right);
  }

  SCENEOPS_INLINE T weight(int corner) const { return bilinear_weight(corner) * mask; }
};

// Values is T, or a vector of T. A corner that is off the map has the value zero.
template <class T, class Values>
SCENEOPS_INLINE Values blend(const Sample<T>& sample, const Values (&corners)[kCorners]) {
  return sample.weight(0) * corners[0] + sample.weight(1) * corners[1] +
         sample.weight(2) * corners[2] + sample.weight(3) * corners[3];
}

// Sums over channels. Times the mask, the first two are the gradient of a sample's offset; the last
// is that of its mask.
template <class Values>
struct Slopes {
  Values down{};
  Values right{};
  Values mask{};

  template <class T>
  SCENEOPS_INLINE void add(const Sample<T>& s, const Values (&corners)[kCorners], Values grad) {
    const auto& [a, b, c, d] = corners;
    down += grad * ((1 - s.right) * (c - a) + s.right * (d - b));
    right += grad * ((1 - s.down) * (b - a) + s.down * (d - c));
    mask += grad * (s.bilinear_weight(0) * a + s.bilinear_weight(1) * b + s.bilinear_weight(2) * c +
                    s.bilinear_weight(3) * d);
  }
};

// The pixel at or before a position along one axis, and the distance from it.
template <class T>
struct Cell {
  int index;
  T fraction;
};

template <class T>
SCENEOPS_INLINE Cell<T> cell_of(const Axis& axis, int output, int tap, T offset) {
  const int64_t start = int64_t{output} * axis.stride + int64_t{tap} * axis.dilation - axis.padding;
  const T position = static_cast<T>(start) + offset;
  // Neither neighbour of -2 is on the map. A NaN stays in the fraction, and so reaches the result.
  if (position < -1 || position > static_cast<T>(axis.input)) return {-2, 0};
  if (position != position) return {-2, position};  // NOLINT(misc-redundant-expression)
  const int index = position < 0 ? -1 : static_cast<int>(position);
  return {index, position - static_cast<T>(index)};
}

template <class T>
SCENEOPS_INLINE Sample<T> sample_of(const Geometry& g, int image, Cell<T> y, Cell<T> x, T mask) {
  const int columns =
      (is_inside(x.index, g.x.input) ? 1 : 0) | (is_inside(x.index + 1, g.x.input) ? 2 : 0);
  const int corners = (is_inside(y.index, g.y.input) ? columns : 0) |
                      (is_inside(y.index + 1, g.y.input) ? columns << 2 : 0);
  const int pixel = corners == 0 ? 0 : (image * g.y.input + y.index) * g.x.input + x.index;
  return {pixel * (1 << kCorners) + corners, y.fraction, x.fraction, mask};
}

}  // namespace sceneops::deform_conv_ops
