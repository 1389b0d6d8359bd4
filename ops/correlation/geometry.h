// Where a correlation reads and writes: the index arithmetic that CPU and CUDA share.

#pragma once

#include <cstdint>

#include "ops/common/maps.h"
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

// The summing windows along one axis: one for each output position.
struct Windows {
  int taps = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int count = 0;

  SCENEOPS_INLINE int span() const { return dilation * (taps - 1) + 1; }
  SCENEOPS_INLINE int pixel(int window, int tap) const {
    return window * stride - padding + tap * dilation;
  }

  // Calls visit(window) for each window that has a tap on the pixel.
  template <class Visit>
  SCENEOPS_INLINE void for_each_on(int pixel, Visit visit) const {
    const int padded = pixel + padding;
    const int last = lesser(floor_div(padded, stride), count - 1);
    for (int window = greater(ceil_div(padded - span() + 1, stride), 0); window <= last; ++window) {
      if (dilation == 1 || (padded - window * stride) % dilation == 0) visit(window);
    }
  }

  // Calls visit(window, pixel) for each tap of each window that is inside an axis of this size. It
  // goes tap by tap, so that the inner loop has no branch.
  template <class Visit>
  SCENEOPS_INLINE void for_each_tap_inside(int size, Visit visit) const {
    for (int tap = 0; tap < taps; ++tap) {
      const int origin = pixel(0, tap);
      const int64_t end = lesser(ceil_div(size - origin, stride), count);
      for (int64_t window = greater(ceil_div(-origin, stride), 0); window < end; ++window) {
        visit(window, origin + window * stride);
      }
    }
  }

  SCENEOPS_INLINE bool reach(int pixel) const {
    bool reached = false;
    for_each_on(pixel, [&](int /*window*/) { reached = true; });
    return reached;
  }
};

// A correlation with one output for each pixel and shift: 1x1 windows, stride 1, no padding.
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

// The terms of one output: calls visit(y, x, shifted_y, shifted_x) for each tap of its window that
// is inside both images.
template <class Visit>
SCENEOPS_INLINE void for_each_tap(const Geometry& geometry, int u, int v, int row, int column,
                                  Visit visit) {
  const Stencil& stencil = geometry.stencil;
  for (int i = 0; i < geometry.rows.taps; ++i) {
    const int y = geometry.rows.pixel(row, i);
    const int shifted_y = y + stencil.vertical.pixels(u);
    if (!is_inside(y, stencil.height) || !is_inside(shifted_y, stencil.height)) continue;
    for (int j = 0; j < geometry.columns.taps; ++j) {
      const int x = geometry.columns.pixel(column, j);
      const int shifted_x = x + stencil.horizontal.pixels(v);
      if (is_inside(x, stencil.width) && is_inside(shifted_x, stencil.width)) {
        visit(y, x, shifted_y, shifted_x);
      }
    }
  }
}

}  // namespace sceneops::correlation_ops
