// From a stencil's planes to their window sums, and back, on the CPU.

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/correlation/cpu/loops.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// Calls visit(window, pixel) for each tap of each window that is inside the image, tap by tap so
// that the inner loop has no branch.
template <class Visit>
void for_each_tap(const Windows& windows, int size, Visit visit) {
  for (int tap = 0; tap < windows.taps; ++tap) {
    const auto [begin, end] = windows.with_tap_between(tap, 0, size);
    const int64_t origin = windows.pixel(0, tap);
    for (int64_t window = begin; window < end; ++window)
      visit(window, origin + window * windows.stride);
  }
}

// Window sums are separable: first down the rows of a window, then along the one row left.
template <class T>
void sum_planes(const Geometry& geometry, const T* planes, T* sums) {
  const Stencil& stencil = geometry.stencil;
  const CorrelationLoops<T> loops = correlation_loops<T>();
  const int64_t count = stencil.images * stencil.shifts() * geometry.rows.count;
  parallel_ranges(count, stencil.width, [&](int64_t begin, int64_t end) {
    std::vector<T> line(stencil.width);
    for (int64_t index = begin; index < end; ++index) {
      const T* plane = planes + index / geometry.rows.count * stencil.pixels();
      std::fill(line.begin(), line.end(), T{0});
      for (int tap = 0; tap < geometry.rows.taps; ++tap) {
        const int64_t y = geometry.rows.pixel(static_cast<int>(index % geometry.rows.count), tap);
        if (is_inside(y, stencil.height)) {
          loops.add_scaled(line.data(), 1, plane + y * stencil.width, stencil.width);
        }
      }
      T* row = sums + index * geometry.columns.count;
      std::fill_n(row, geometry.columns.count, T{0});
      for_each_tap(geometry.columns, stencil.width,
                   [&](int64_t window, int64_t x) { row[window] += line[x]; });
    }
  });
}

template <class T>
void spread_planes(const Geometry& geometry, const T* sums, T* planes) {
  const Stencil& stencil = geometry.stencil;
  const CorrelationLoops<T> loops = correlation_loops<T>();
  const int64_t count = stencil.images * stencil.shifts() * stencil.height;
  parallel_ranges(count, stencil.width, [&](int64_t begin, int64_t end) {
    const int64_t columns = geometry.columns.count;
    std::vector<T> line(columns);
    for (int64_t index = begin; index < end; ++index) {
      const T* plane = sums + index / stencil.height * geometry.windows();
      std::fill(line.begin(), line.end(), T{0});
      geometry.rows.for_each_on(static_cast<int>(index % stencil.height), [&](int window) {
        loops.add_scaled(line.data(), 1, plane + window * columns, columns);
      });
      T* row = planes + index * stencil.width;
      std::fill_n(row, stencil.width, T{0});
      for_each_tap(geometry.columns, stencil.width,
                   [&](int64_t window, int64_t x) { row[x] += line[window]; });
    }
  });
}

}  // namespace

void sum_windows(Cpu /*cpu*/, const WindowParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    sum_planes(params.geometry, static_cast<const T*>(params.source),
               static_cast<T*>(params.target));
  });
}

void spread_windows(Cpu /*cpu*/, const WindowParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    spread_planes(params.geometry, static_cast<const T*>(params.source),
                  static_cast<T*>(params.target));
  });
}

}  // namespace sceneops::correlation_ops
