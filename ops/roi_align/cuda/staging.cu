// Copies tensors with any strides into the staged layout. Lanes read along pixels and write along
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

struct Copy {
  StagingSource source;
  ChunkedAccessor target;
  int64_t tiles_per_image;
  int64_t first_tile;
};

struct StagingParams {
  int count = 0;
  int64_t tiles = 0;
  Copy copies[kMaxLevels] = {};
};

// Bits is an unsigned integer of the element's size.
template <class Bits>
__global__ void __launch_bounds__(kThreads) stage(const StagingParams params) {
  using Quad = Vector<Bits, kQuadChannels>;
  __shared__ Quad tile[kTilePixels][kChunkQuads + 1];
  __shared__ bool are_wanted[kTilePixels];
  const int thread = static_cast<int>(threadIdx.x);

  for (int64_t block = blockIdx.x; block < params.tiles; block += gridDim.x) {
    // From the end, so that what the next kernel reads first is still in the cache.
    int64_t index = params.tiles - 1 - block;
    int number = 0;
    while (number + 1 < params.count && index >= params.copies[number + 1].first_tile) ++number;
    const Copy& copy = params.copies[number];
    index -= copy.first_tile;
    const NchwSizes& sizes = copy.source.sizes;
    const int64_t pixels = sizes.height * sizes.width;
    const int width = chunk_width(sizes.channels);
    const int64_t plane = index / copy.tiles_per_image;
    const int64_t first_pixel = (index - plane * copy.tiles_per_image) * kTilePixels;
    const int64_t chunk = plane / sizes.images;
    const int64_t image = plane - chunk * sizes.images;

    const int64_t pixel = first_pixel + thread % kTilePixels;
    const uint8_t* const wanted = copy.source.wanted;
    const bool is_wanted =
        pixel < pixels && (wanted == nullptr ||
                           wanted[image * ceil_div(pixels, kGroupPixels) + pixel / kGroupPixels]);
    if (wanted != nullptr && !__syncthreads_or(is_wanted)) continue;
    if (thread < kTilePixels) are_wanted[thread] = is_wanted;

    const int64_t row = pixel / sizes.width;
    const int channels = is_wanted ? channels_in_chunk(sizes.channels, chunk) : 0;
    const int first_quad = thread / kTilePixels * kQuadsPerThread;
    const int first_channel = first_quad * kQuadChannels;
    const Bits* source = copy.source.accessor.at<const Bits>(
        image, chunk * kChunkChannels + first_channel, row, pixel - row * sizes.width);
    const int64_t channel_stride = copy.source.accessor.channel_stride;
    Quad quads[kQuadsPerThread];
#pragma unroll
    for (int i = 0; i < kQuadsPerThread * kQuadChannels; ++i) {
      quads[i / kQuadChannels][i % kQuadChannels] = first_channel + i < channels ? *source : 0;
      source += channel_stride;
    }
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      store_vector(tile[thread % kTilePixels][first_quad + i].values, quads[i]);
    }
    __syncthreads();

    const int quad = thread % kChunkQuads;
    Bits* const target =
        copy.target.start<Bits>(chunk, image) + first_pixel * width + quad * kQuadChannels;
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      const int local = thread / kChunkQuads + i * (kThreads / kChunkQuads);
      if (are_wanted[local] && quad * kQuadChannels < width) {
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

int64_t staged_elements(const NchwSizes& sizes) {
  return chunk_count(sizes.channels) * staged_layout(sizes).chunk_stride;
}

int64_t staged_elements(std::span<const StagingSource> sources) {
  int64_t elements = 0;
  for (const StagingSource& source : sources) elements += staged_elements(source.sizes);
  return elements;
}

}  // namespace

StagedCopies::StagedCopies(const Gpu& gpu, std::span<const StagingSource> sources,
                           int element_bytes)
    : memory_(staged_elements(sources) * element_bytes) {
  StagingParams params;
  std::byte* next = memory_.get();
  for (const StagingSource& source : sources) {
    const NchwSizes& sizes = source.sizes;
    ChunkedAccessor& target = accessors_[params.count] = staged_layout(sizes);
    target.first_chunk.data = next;
    next += staged_elements(sizes) * element_bytes;
    const int64_t tiles_per_image = ceil_div(sizes.height * sizes.width, kTilePixels);
    params.copies[params.count++] = {source, target, tiles_per_image, params.tiles};
    params.tiles += chunk_count(sizes.channels) * sizes.images * tiles_per_image;
  }
  dispatch_bits(element_bytes, [&]<class Bits>(Bits) {
    launch(stage<Bits>, gpu, blocks_for(params.tiles, 1), kThreads, 0, params);
  });
}

}  // namespace sceneops::roi_align_ops
