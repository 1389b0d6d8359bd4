// Which kernels serve a correlation.

#pragma once

#include <cstdint>

#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

enum class Route : uint8_t {
  kStencil,          // The tiled kernels alone.
  kWindowedStencil,  // The tiled kernels, and a sum over windows of their result.
  kDirect,           // Term by term: for windows that skip much of the image.
};

Route choose_route(const Geometry& geometry, bool is_cpu);

// The products that the formula asks for, in one channel, for each pixel of the image.
double terms_per_pixel(const Geometry& geometry);

// Whether every pixel is in some window.
bool windows_cover_image(const Geometry& geometry);

}  // namespace sceneops::correlation_ops
