// Copies a tensor with any strides into the staged layout. Lanes read along pixels and write along
// channels, and a tile in shared memory turns one into the other.

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/roi_align/cuda/staging.h"

namespace sceneops::roi_align_ops {
namespace {

constexpr int kThreads = 256;
constexpr int kTilePixels = 64;
constexpr int kChunkQuads = kChunkChannels / kQuadChannels;
constexpr int kQuadsPerThread = kTilePixels * kChunkQuads / kThreads;

struct StagingParams {
  NchwSizes sizes;
  Accessor source;
  ChunkedAccessor target;
  int64_t tiles_per_image;
  int64_t tiles;
};

// Bits is an unsigned integer of the element's size.
template <class Bits>
__global__ void __launch_bounds__(kThreads) stage(const StagingParams params) {
  using Quad = Vector<Bits, kQuadChannels>;
  __shared__ Quad tile[kTilePixels][kChunkQuads + 1];
  const int thread = static_cast<int>(threadIdx.x);
  const NchwSizes& sizes = params.sizes;
  const int64_t pixels = sizes.height * sizes.width;
  const int width = chunk_width(sizes.channels);

  for (int64_t block = blockIdx.x; block < params.tiles; block += gridDim.x) {
    // From the end, so that what the next kernel reads first is still in the cache.
    const int64_t index = params.tiles - 1 - block;
    const int64_t plane = index / params.tiles_per_image;
    const int64_t first_pixel = (index - plane * params.tiles_per_image) * kTilePixels;
    const int64_t chunk = plane / sizes.images;
    const int64_t image = plane - chunk * sizes.images;

    const int64_t pixel = first_pixel + thread % kTilePixels;
    const int64_t row = pixel / sizes.width;
    const int channels = pixel < pixels ? channels_in_chunk(sizes.channels, chunk) : 0;
    const int first_quad = thread / kTilePixels * kQuadsPerThread;
    const int first_channel = first_quad * kQuadChannels;
    const Bits* source = params.source.at<const Bits>(image, chunk * kChunkChannels + first_channel,
                                                      row, pixel - row * sizes.width);
    Quad quads[kQuadsPerThread];
#pragma unroll
    for (int i = 0; i < kQuadsPerThread * kQuadChannels; ++i) {
      quads[i / kQuadChannels][i % kQuadChannels] = first_channel + i < channels ? *source : 0;
      source += params.source.channel_stride;
    }
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      store_vector(tile[thread % kTilePixels][first_quad + i].values, quads[i]);
    }
    __syncthreads();

    const int quad = thread % kChunkQuads;
    Bits* const target =
        params.target.start<Bits>(chunk, image) + first_pixel * width + quad * kQuadChannels;
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      const int local = thread / kChunkQuads + i * (kThreads / kChunkQuads);
      if (first_pixel + local < pixels && quad * kQuadChannels < width) {
        store_words<kQuadChannels>(target + local * width,
                                   load_words<kQuadChannels>(tile[local][quad].values));
      }
    }
    __syncthreads();
  }
}

ChunkedAccessor staged_layout(const NchwSizes& sizes) {
  const int64_t width = chunk_width(sizes.channels);
  const int64_t image_stride = sizes.height * sizes.width * width;
  return {
      {nullptr, image_stride, 1, sizes.width * width, width}, sizes.images * image_stride, true};
}

}  // namespace

StagedCopy::StagedCopy(const Gpu& gpu, const Accessor& source, const NchwSizes& sizes,
                       int element_bytes)
    : accessor_(staged_layout(sizes)),
      memory_(chunk_count(sizes.channels) * accessor_.chunk_stride * element_bytes) {
  accessor_.first_chunk.data = memory_.get();
  const int64_t tiles_per_image = ceil_div(sizes.height * sizes.width, kTilePixels);
  const StagingParams params{sizes, source, accessor_, tiles_per_image,
                             chunk_count(sizes.channels) * sizes.images * tiles_per_image};
  dispatch_bits(element_bytes, [&]<class Bits>(Bits) {
    launch(stage<Bits>, gpu, blocks_for(params.tiles, 1), kThreads, 0, params);
  });
}

}  // namespace sceneops::roi_align_ops
