// The shape of a tiled kernel's blocks, in the terms of tiling.h. Kernels take it at run time, so
// one compiled kernel serves every patch, image size and GPU.

#pragma once

#include <cstddef>

#include "ops/common/accessor.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {

inline constexpr int kRunPixels = 4;     // A run: neighbouring pixels that one thread handles.
inline constexpr int kChunkSlots = 8;    // From the first slot of a chunk of shifts to the next's.
inline constexpr int kMaxShiftRows = 9;  // Vertical shifts that a block handles at once.
inline constexpr int kBundleChannels = 8;  // A bundle: the channels in one pass of an FMA loop.
inline constexpr int kBandPixels = 8;      // Pixels in one mma.
inline constexpr int kMmaChannels = 16;    // Channels in one mma.

struct Plan {
  int spacing = 1;      // Lattice points between horizontal shifts; it divides their step.
  int tile_width = 0;   // In lattice points.
  int tile_height = 0;  // In lattice points.
  int shift_rows = 0;   // Vertical shifts that a block handles at once.
  int chunks = 1;       // Chunks of horizontal shifts that it handles at once.
  int channels = 0;     // Channels that are copied to shared memory at once.
  int stages = 2;       // Forward: such sets in shared memory, one in use while the rest load.
  // A block has this many times the threads that its tile needs. In the FMA kernels the groups
  // divide the channels among them; in the MMA kernels all but the first only help to copy.
  int groups = 1;

  int tile_points() const { return tile_width * tile_height; }
  int region_height() const { return tile_height + shift_rows - 1; }
  int region_width(int slot_points) const {
    return tile_width + chunks * kChunkSlots * slot_points;
  }
};

// The shared memory that store_through_shared in epilogue.cuh needs.
inline constexpr int kRunTargetBytes = 16;
inline size_t staging_bytes(int threads, int planes, size_t element_bytes) {
  return threads * (kRunTargetBytes + element_bytes * planes * kRunPixels);
}

inline bool is_channels_last(const Accessor& tensor, const Stencil& stencil) {
  return tensor.channel_stride == 1 && stencil.channels > 1 && tensor.column_stride > 1;
}

struct PlanRequest {
  Stencil stencil;
  Dtype dtype;
  bool is_channels_last;
  int sides;  // Backward: the number of gradients wanted.
  int multiprocessors;
  int shared_bytes;  // For one block: at least 48 KiB, and 99 KiB for the tensor-core kernels.
};

inline PlanRequest request_for(const Gpu& gpu, const StencilForwardParams& params) {
  return {params.stencil,      params.dtype,    is_channels_last(params.input2, params.stencil), 1,
          gpu.multiprocessors, gpu.shared_bytes};
}

inline PlanRequest request_for(const Gpu& gpu, const StencilBackwardParams& params) {
  return {params.stencil,
          params.dtype,
          is_channels_last(params.inputs[1], params.stencil),
          params.gradient_count(),
          gpu.multiprocessors,
          gpu.shared_bytes};
}

// One struct a kernel, with what its planner and its launcher must agree on. The thread limits also
// set each kernel's registers.

struct FmaForward {
  static constexpr int max_threads(int element_bytes) { return element_bytes == 4 ? 640 : 384; }
  static int threads(const Plan& plan);
  // The strides of rows in shared memory, padded against bank conflicts.
  static int tile_pitch(const Plan& plan);
  static int region_pitch(const Plan& plan);
  static Plan plan(const PlanRequest& request);
};

struct FmaBackward {
  static constexpr int max_threads(int element_bytes, int thread_channels) {
    return element_bytes == 8 ? 256 : thread_channels == kBundleChannels ? 512 : 384;
  }
  static int threads(const Plan& plan);
  static int region_pitch(const Plan& plan);
  static Plan plan(const PlanRequest& request);
};

struct MmaForward {
  static constexpr int kMaxThreads = 512;
  static constexpr int kWarpRows = 2;
  static int threads(const Plan& plan);
  static Plan plan(const PlanRequest& request);
};

struct MmaBackward {
  static constexpr int kMaxThreads = 512;
  static constexpr int kWarpRows = 4;
  static constexpr int kWarpChannels = 32;
  static int threads(const Plan& plan);
  static Plan plan(const PlanRequest& request);
};

}  // namespace sceneops::correlation_ops
