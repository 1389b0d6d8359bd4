// Deformable convolution's kernel entry points. Arguments have been checked, and no tensor is
// empty. The offsets and the mask have any strides. The other arrays are contiguous, and all but
// the bias are aligned to a piece. On the CPU, every dtype is an opmath type.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/deform_conv/sampling.h"

namespace sceneops::deform_conv_ops {

// target[i][c][r] = source[i][r][c] + bias[c]. The source has the target's dtype, or its opmath
// type. `bias` has the target's, and may be null.
struct TransposeParams {
  Dtype source_dtype;
  Dtype target_dtype;
  const void* source;
  const void* bias;
  void* target;
  int64_t matrices;
  int64_t rows;
  int64_t columns;
};

void transpose(Cpu cpu, const TransposeParams& params);
void transpose(const Gpu& gpu, const TransposeParams& params);

// Consecutive output pixels, which may span several images. All maps that come with a chunk start
// at its first image, and its images have at most kMaxPixels input pixels in all.
struct Chunk {
  Geometry geometry;
  int first;  // Within the first image.
  int pixels;
  void* samples;  // (offset groups, taps, pixels), of the opmath type.

  SCENEOPS_INLINE int sample_count() const { return geometry.samples_per_pixel() * pixels; }

  // Where a pixel's first value lies in an NCHW map of the output's size.
  SCENEOPS_INLINE int64_t index_in_map(int pixel, int64_t channels) const {
    const int area = geometry.output_pixels();
    const int image = (first + pixel) / area;
    return int64_t{image} * area * channels + (first + pixel - image * area);
  }
};

// Writes the chunk's samples. `mask` may be absent.
struct SampleParams {
  Chunk chunk;
  Dtype dtype;
  Accessor offset;
  Accessor mask;
};

template <class Offset>
struct WriteSample : SampleParams {
  SCENEOPS_INLINE void operator()(int64_t item) const {
    using T = OpMath<Offset>;
    const Geometry& g = chunk.geometry;
    const int slot = static_cast<int>(item) / chunk.pixels;
    const int pixel = chunk.first + static_cast<int>(item) % chunk.pixels;
    const int image = pixel / g.output_pixels();
    const int row = pixel % g.output_pixels() / g.x.output;
    const int column = pixel % g.output_pixels() % g.x.output;
    const int tap = slot % g.taps();
    const auto* const shift = offset.at<const Offset>(image, int64_t{2} * slot, row, column);
    static_cast<Sample<T>*>(chunk.samples)[item] = sample_of(
        g, image, cell_of(g.y, row, tap / g.x.kernel, static_cast<T>(shift[0])),
        cell_of(g.x, column, tap % g.x.kernel, static_cast<T>(shift[offset.channel_stride])),
        mask.data == nullptr ? T{1}
                             : static_cast<T>(*mask.at<const Offset>(image, slot, row, column)));
  }
};

void write_samples(Cpu cpu, const SampleParams& params);
void write_samples(const Gpu& gpu, const SampleParams& params);

struct ColumnParams {
  Chunk chunk;
  Dtype dtype;
  const void* input;  // NHWC.
  void* columns;      // One for each pixel.
};

void gather_columns(Cpu cpu, const ColumnParams& params);
void gather_columns(const Gpu& gpu, const ColumnParams& params);

// `columns` comes with the columns' gradient. This adds to the three gradients, which are of the
// opmath type and may be null, and leaves the columns themselves there if `rebuilds`.
struct GradientParams : ColumnParams {
  void* grad_input;  // NHWC.
  void* grad_offset;
  void* grad_mask;
  bool rebuilds;
  bool is_deterministic;
};

void spread_gradient(Cpu cpu, const GradientParams& params);
void spread_gradient(const Gpu& gpu, const GradientParams& params);

// The whole forward pass on tensor cores, without columns.
struct FusedParams {
  Chunk chunk;
  Dtype dtype;
  const void* input;   // NHWC.
  const void* weight;  // (filters, taps, channels of a group).
  const void* bias;
  void* output;  // NCHW.
};

bool can_fuse(const Gpu& gpu, const Geometry& geometry, Dtype dtype);
void convolve_fused(const Gpu& gpu, const FusedParams& params);

}  // namespace sceneops::deform_conv_ops
