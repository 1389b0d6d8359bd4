// Chooses the kernels for a correlation. The stencil kernels are by far the fastest for each term,
// but compute every pixel, even one that no window holds.

#pragma once

#include <cstdint>

#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

enum class Route : uint8_t {
  kStencil,          // The stencil kernels alone.
  kWindowedStencil,  // The stencil kernels, then a sum over windows of their result.
  kDirect,           // Term by term: for windows that skip much of the image.
};

// The products that the formula asks for, in one channel, for each pixel of the image.
inline double terms_per_pixel(const Geometry& geometry) {
  const auto& [stencil, rows, columns] = geometry;
  return static_cast<double>(geometry.windows()) * rows.taps * columns.taps *
         static_cast<double>(stencil.shifts()) / static_cast<double>(stencil.pixels());
}

// A dilated stencil is tiled over the pixels one step apart. With few of those, the tiles would be
// mostly empty.
inline bool is_too_dilated(const Stencil& stencil) {
  constexpr int64_t kMinLatticePixels = 24;
  const int64_t lattice_pixels = int64_t{ceil_div(stencil.height, stencil.vertical.step)} *
                                 ceil_div(stencil.width, stencil.horizontal.step);
  return lattice_pixels < kMinLatticePixels && stencil.pixels() > 4 * lattice_pixels;
}

// Compares rough nanoseconds for each pixel, on one core. The windowed route has a cost for every
// shift and every channel, but next to none for their product.
inline bool is_direct_faster_on_cpu(const Geometry& geometry) {
  const auto shifts = static_cast<double>(geometry.stencil.shifts());
  const double channels = geometry.stencil.channels;
  const double windowed = 1.5 * shifts + channels * (0.03 * shifts + 1.5);
  return 0.6 * channels * terms_per_pixel(geometry) < windowed;
}

inline Route choose_route(const Geometry& geometry, bool is_cpu) {
  // The windowed route pays even if the windows hold only one pixel in so many.
  constexpr int64_t kMaxPixelsPerTap = 4;
  // It keeps the stencil's whole result in memory: at most this many times the output or an input.
  constexpr int64_t kMaxWorkspaceRatio = 16;

  const auto& [stencil, rows, columns] = geometry;
  if (is_too_dilated(stencil) || stencil.pixels() == 1) return Route::kDirect;
  if (rows.is_identity() && columns.is_identity()) return Route::kStencil;
  if (is_cpu && is_direct_faster_on_cpu(geometry)) return Route::kDirect;
  const int64_t pixels_per_window = ceil_div(stencil.pixels(), geometry.windows());
  const bool is_dense = pixels_per_window <= kMaxPixelsPerTap * rows.taps * columns.taps;
  const bool fits = pixels_per_window <= kMaxWorkspaceRatio ||
                    stencil.shifts() <= kMaxWorkspaceRatio * stencil.channels;
  return is_dense && fits ? Route::kWindowedStencil : Route::kDirect;
}

// Whether every pixel is in some window.
inline bool windows_cover_image(const Geometry& geometry) {
  const auto covers = [](const Windows& windows, int size) {
    for (int pixel = 0; pixel < size; ++pixel) {
      if (!windows.reach(pixel)) return false;
    }
    return true;
  };
  return covers(geometry.rows, geometry.stencil.height) &&
         covers(geometry.columns, geometry.stencil.width);
}

}  // namespace sceneops::correlation_ops
