// How the CUDA kernels see channels, and when a tensor is first copied into the layout they like.

#pragma once

#include <cstdint>
#include <span>

#include "ops/common/cuda/runtime.h"
#include "ops/roi_align/kernels.h"

namespace sceneops::roi_align_ops {

// A block serves one chunk of channels. In the forward pass and the copy, a thread serves a quad.
constexpr int kChunkChannels = 64;
constexpr int kQuadChannels = 4;

// A tensor whose channel index restarts in each chunk.
struct ChunkedAccessor {
  Accessor first_chunk;
  int64_t chunk_stride;
  // Whether a quad is one aligned access, even if it reaches past the last channel.
  bool packed_quads;

  template <class T>
  SCENEOPS_INLINE T* start(int64_t chunk, int64_t image) const {
    return static_cast<T*>(first_chunk.data) + chunk * chunk_stride +
           image * first_chunk.image_stride;
  }
};

SCENEOPS_INLINE int64_t chunk_count(int64_t channels) {
  return ceil_div(channels, kChunkChannels);
}

SCENEOPS_INLINE int channels_in_chunk(int64_t channels, int64_t chunk) {
  return static_cast<int>(min<int64_t>(channels - chunk * kChunkChannels, kChunkChannels));
}

// The channels of the widest chunk, in whole quads.
SCENEOPS_INLINE int chunk_width(int64_t channels) {
  return round_up(channels_in_chunk(channels, 0), kQuadChannels);
}

inline ChunkedAccessor in_place(const Accessor& accessor, int64_t channels, int64_t element_bytes) {
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(accessor.data));
  const int64_t offsets = address / element_bytes | channels | accessor.image_stride |
                          accessor.row_stride | accessor.column_stride;
  return {accessor, kChunkChannels * accessor.channel_stride,
          accessor.channel_stride == 1 && offsets % kQuadChannels == 0};
}

// An image's pixels, in row-major order, are wanted in groups of a memory sector of float32.
constexpr int kGroupPixels = 8;

struct StagingSource {
  Accessor accessor;
  NchwSizes sizes;
  // (N, groups): only the groups whose byte is not 0 are copied. With null, all are.
  const uint8_t* wanted = nullptr;
};

// Copies of up to kMaxLevels tensors with pixels, made in one launch. Each is a contiguous (chunks,
// N, H, W, chunk width), padded with zeros: NHWC within each chunk of channels.
class StagedCopies {
 public:
  StagedCopies(const Gpu& gpu, std::span<const StagingSource> sources, int element_bytes);

  const ChunkedAccessor& operator[](size_t index) const { return accessors_[index]; }

 private:
  ChunkedAccessor accessors_[kMaxLevels] = {};
  DeviceBuffer<> memory_;
};

// The copy costs the same for any rois, and pays once they sample about as often as there are
// pixels, or more often if these are wide. The rois' sizes are on the device, so an adaptive ratio
// is taken to be a typical one.
inline bool is_worth_staging(const Pooling& pooling, int64_t image_pixels, const Accessor& input,
                             int64_t element_bytes) {
  constexpr int kMinChannels = 16;
  constexpr int kTypicalRatio = 2;
  const double ratio = pooling.sampling_ratio > 0 ? pooling.sampling_ratio : kTypicalRatio;
  const double samples = static_cast<double>(pooling.rois * pooling.bins()) * ratio * ratio;
  const double samples_a_pixel = element_bytes == 8 ? 3 : element_bytes == 4 ? 1.5 : 1;
  return input.channel_stride != 1 && pooling.channels >= kMinChannels &&
         samples >= samples_a_pixel * static_cast<double>(pooling.images * image_pixels);
}

}  // namespace sceneops::roi_align_ops
