// The shape of a tiled kernel's blocks. Kernels take it at run time, so one compiled kernel serves
// every patch, image size and GPU.

#pragma once

#include <cstddef>

#include "ops/common/accessor.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

inline constexpr int kRunPixels = 4;     // Neighbouring pixels that one thread moves together.
inline constexpr int kChunkSlots = 8;    // From the first slot of a chunk of shifts to the next's.
inline constexpr int kMaxShiftRows = 9;  // Vertical shifts that a block handles at once.
inline constexpr int kBundleChannels = 8;  // Channels in one pass of a multiply-add loop.
inline constexpr int kBandPixels = 8;      // Pixels in one tensor-core product,
inline constexpr int kMmaChannels = 16;    // and channels.

struct Plan {
  int spacing = 1;      // Lattice points between horizontal shifts; it divides their step.
  int tile_width = 0;   // In lattice points.
  int tile_height = 0;  // In lattice points.
  int shift_rows = 0;   // Vertical shifts that a block handles at once,
  int chunks = 1;       // and chunks of horizontal ones.
  int channels = 0;     // Channels that are copied to shared memory at once.
  int buffers = 2;      // Forward: such sets in shared memory, one in use and the rest on the way.
  // Copies of the block's basic team. In the multiply-add kernels they divide the channels among
  // them; in the tensor-core kernels the further ones only help to copy.
  int groups = 1;

  int tile_points() const { return tile_width * tile_height; }
  int region_height() const { return tile_height + shift_rows - 1; }
  int region_width(int slot_points) const {
    return tile_width + chunks * kChunkSlots * slot_points;
  }
};

// The shared memory through which a block's threads trade their results; see trade.cuh.
inline constexpr int kOutletBytes = 16;
inline size_t trade_bytes(int threads, int planes, size_t element_bytes) {
  return threads * (kOutletBytes + element_bytes * planes * kRunPixels);
}

inline bool is_channels_last(const Accessor& maps, const Stencil& stencil) {
  return maps.channel_stride == 1 && stencil.channels > 1 && maps.column_stride > 1;
}

struct PlanRequest {
  Stencil stencil;
  Dtype dtype;
  bool is_channels_last;
  int sides;  // Backward: the number of gradients wanted.
  int multiprocessors;
  int shared_bytes;  // For one block: at least 48 KiB, and 99 KiB for the tensor-core kernels.
};

// One struct a kernel, with what its planner and its launcher must agree on. The thread limits also
// set each kernel's registers.

struct FmaForward {
  static constexpr int max_threads(int element_bytes) { return element_bytes == 4 ? 640 : 384; }
  static int threads(const Plan& plan);
  // Of rows in shared memory, padded against bank conflicts.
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
