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

// The terms of one pixel of a gradient: calls visit(weight, y, x) for each pixel of the other input
// that it was multiplied with. `side` is 0 for input1 and 1 for input2.
template <class T, class Visit>
SCENEOPS_INLINE void for_each_partner(const Geometry& geometry, const T* grad_image, int side,
                                      int y, int x, Visit visit) {
  const Stencil& stencil = geometry.stencil;
  const int direction = side == 0 ? 1 : -1;
  for (int u = 0; u < stencil.vertical.count; ++u) {
    const int other_y = y + direction * stencil.vertical.pixels(u);
    if (!is_inside(other_y, stencil.height)) continue;
    for (int v = 0; v < stencil.horizontal.count; ++v) {
      const int other_x = x + direction * stencil.horizontal.pixels(v);
      if (!is_inside(other_x, stencil.width)) continue;
      const T* plane =
          grad_image + (int64_t{u} * stencil.horizontal.count + v) * geometry.windows();
      T weight = 0;
      bool is_term = false;
      geometry.for_each_window_on(side == 0 ? y : other_y, side == 0 ? x : other_x,
                                  [&](int64_t offset) {
                                    weight += plane[offset];
                                    is_term = true;
                                  });
      if (is_term) visit(weight, other_y, other_x);
    }
  }
}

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
