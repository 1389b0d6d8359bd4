// An order of a chunk's pixels in which a block's share is a patch, not a line. Its taps then read
// the same few input pixels, which stay in the L1 cache.

#pragma once

#include "ops/deform_conv/kernels.h"

namespace sceneops::deform_conv_ops {

// Positions run through vertical strips of kWidth pixels, and row by row within each.
template <int kWidth>
class Strips {
 public:
  explicit Strips(const Chunk& chunk)
      : pixels_(chunk.pixels),
        width_(min(chunk.geometry.x.output, chunk.pixels)),
        height_(ceil_div(pixels_, width_)) {}

  SCENEOPS_INLINE int positions() const { return width_ * height_; }

  // -1 for a position that holds no pixel.
  SCENEOPS_INLINE int pixel_at(int position) const {
    if (position >= positions()) return -1;
    const int left = position / (kWidth * height_) * kWidth;
    const int rest = position - left * height_;
    const int width = min(kWidth, width_ - left);
    const int pixel = rest / width * width_ + left + rest % width;
    return pixel < pixels_ ? pixel : -1;
  }

 private:
  int pixels_;
  int width_;
  int height_;
};

}  // namespace sceneops::deform_conv_ops
