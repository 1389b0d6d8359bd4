// Where a correlation reads and writes: the index arithmetic that CPU and CUDA share.

#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::correlation_ops {

// Sizes, options and the reach of a patch stay at or under this, so that sums of a few
// of them fit an int. Offsets into tensors are 64-bit.
inline constexpr int64_t kMaxExtent = int64_t{1} << 28;

// The shifts along one axis: `count` of them, `step` pixels apart. An even count reaches further on
// the positive side.
struct Shifts {
  int count = 1;
  int step = 1;

  SCENEOPS_INLINE int lowest() const { return -((count - 1) / 2); }  // In steps.
  SCENEOPS_INLINE int highest() const { return count / 2; }
  SCENEOPS_INLINE int pixels(int index) const { return (index + lowest()) * step; }
};

// The windows along one axis, as in a convolution: `count` outputs, each a sum of `taps` pixels.
struct Windows {
  int taps = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int count = 0;

  bool is_identity() const { return taps == 1 && stride == 1 && padding == 0; }

  SCENEOPS_INLINE int pixel(int window, int tap) const {
    return window * stride - padding + tap * dilation;
  }

  // Calls visit(window) for each window that has a tap on the pixel.
  template <class Visit>
  SCENEOPS_INLINE void for_each_on(int pixel, Visit visit) const {
    const int padded = pixel + padding;
    if (dilation == 1) {
      const int last = min(floor_div(padded, stride), count - 1);
      for (int window = max(ceil_div(padded - taps + 1, stride), 0); window <= last; ++window) {
        visit(window);
      }
      return;
    }
    for (int tap = 0, start = padded; tap < taps && start >= 0; ++tap, start -= dilation) {
      if (start % stride == 0 && start / stride < count) visit(start / stride);
    }
  }

  // The windows whose tap is at a pixel from `low` up to but not including `high`.
  SCENEOPS_INLINE Span with_tap_between(int tap, int low, int high) const {
    const int origin = pixel(0, tap);
    return {max(ceil_div(low - origin, stride), 0), min(ceil_div(high - origin, stride), count)};
  }

  // Whether any window has a tap on the pixel.
  SCENEOPS_INLINE bool reach(int pixel) const {
    bool reached = false;
    for_each_on(pixel, [&](int /*window*/) { reached = true; });
    return reached;
  }
};

// A correlation with 1x1 windows, stride 1 and no padding. Its output has one plane for each shift,
// which pairs each pixel of input1 with its partner, the shifted pixel of input2.
struct Stencil {
  int64_t images = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
  Shifts vertical;
  Shifts horizontal;

  SCENEOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }
  SCENEOPS_INLINE int64_t shifts() const { return int64_t{vertical.count} * horizontal.count; }
};

// Any correlation: a stencil whose planes are summed over windows.
struct Geometry {
  Stencil stencil;
  Windows rows;
  Windows columns;

  SCENEOPS_INLINE int64_t windows() const { return int64_t{rows.count} * columns.count; }

  // Calls visit(offset) for each element of an output plane whose window holds the pixel.
  template <class Visit>
  SCENEOPS_INLINE void for_each_window_on(int y, int x, Visit visit) const {
    rows.for_each_on(y, [&](int row) {
      columns.for_each_on(x, [&](int column) { visit(int64_t{row} * columns.count + column); });
    });
  }
};

// What cost_volume does to each sum. The defaults do nothing.
struct Epilogue {
  double divisor = 1;
  double negative_slope = 1;
};

}  // namespace sceneops::correlation_ops
