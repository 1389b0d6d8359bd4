#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {
namespace {

// The windowed route computes every pixel, so fast that it pays even if windows hold only one in so
// many.
constexpr int64_t kMaxPixelsPerTap = 4;

// It also holds that whole result in memory: at most this many times the output or an input.
constexpr int64_t kMaxScratchRatio = 16;

// A dilated stencil is tiled over the pixels one step apart. With fewer of those than this, the
// tiles would be mostly empty.
constexpr int64_t kMinLatticePixels = 24;

bool is_identity(const Windows& windows) {
  return windows.taps == 1 && windows.stride == 1 && windows.padding == 0;
}

bool is_too_dilated(const Stencil& stencil) {
  const int64_t lattice_pixels = int64_t{ceil_div(stencil.height, stencil.vertical.step)} *
                                 ceil_div(stencil.width, stencil.horizontal.step);
  return lattice_pixels < kMinLatticePixels && stencil.pixels() > 4 * lattice_pixels;
}

// Rough nanoseconds for each pixel, on one core. The windowed route has a price for every shift and
// every channel, but next to none for their product.
bool is_direct_faster_on_cpu(const Geometry& geometry) {
  const auto shifts = static_cast<double>(geometry.stencil.shifts());
  const double channels = geometry.stencil.channels;
  const double windowed = 1.5 * shifts + channels * (0.03 * shifts + 1.5);
  return 0.6 * channels * terms_per_pixel(geometry) < windowed;
}

bool covers(const Windows& windows, int size) {
  for (int pixel = 0; pixel < size; ++pixel) {
    if (!windows.reach(pixel)) return false;
  }
  return true;
}

}  // namespace

double terms_per_pixel(const Geometry& geometry) {
  const auto& [stencil, rows, columns] = geometry;
  return static_cast<double>(geometry.windows()) * rows.taps * columns.taps *
         static_cast<double>(stencil.shifts()) / static_cast<double>(stencil.pixels());
}

Route choose_route(const Geometry& geometry, bool is_cpu) {
  const auto& [stencil, rows, columns] = geometry;
  if (is_too_dilated(stencil) || stencil.pixels() == 1) return Route::kDirect;
  if (is_identity(rows) && is_identity(columns)) return Route::kStencil;
  if (is_cpu && is_direct_faster_on_cpu(geometry)) return Route::kDirect;
  const int64_t pixels_per_window = ceil_div(stencil.pixels(), geometry.windows());
  const bool is_dense = pixels_per_window <= kMaxPixelsPerTap * rows.taps * columns.taps;
  const bool fits = pixels_per_window <= kMaxScratchRatio ||
                    stencil.shifts() <= kMaxScratchRatio * stencil.channels;
  return is_dense && fits ? Route::kWindowedStencil : Route::kDirect;
}

bool windows_cover_image(const Geometry& geometry) {
  return covers(geometry.rows, geometry.stencil.height) &&
         covers(geometry.columns, geometry.stencil.width);
}

}  // namespace sceneops::correlation_ops
