// The shape of a tiled kernel's blocks. Kernels take it at run time, so one compiled kernel serves
// every patch, image size and GPU.

#pragma once

#include "ops/common/maps.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

inline constexpr int kRunPixels = 4;   // Neighbouring pixels that one thread moves together.
inline constexpr int kBundleChannels = 8;  // Channels in one pass of a multiply-add loop.
inline constexpr int kChunkSlots = 8;  // From the first slot of a chunk of shifts to the next's.

struct Plan {
  int spacing;      // Lattice points between horizontal shifts; it divides their step.
  int tile_width;   // In lattice points.
  int tile_height;  // In lattice points.
  int shift_rows;   // Vertical shifts that a block handles at once,
  int chunks;       // and chunks of horizontal ones.
  int channels;     // Channels that are copied to shared memory at once.
  int groups;       // Groups of threads that divide those channels among them.
  int buffers;  // Forward: sets of channels in shared memory, one in use and the rest on the way.
  int variant;
};

struct PlanRequest {
  Stencil stencil;
  Scalar scalar;
  int sides;  // Backward: the number of gradients wanted.
  int multiprocessors;
  int shared_bytes;
};

Plan plan_fma_forward(const PlanRequest& request);
Plan plan_fma_backward(const PlanRequest& request);
Plan plan_mma_forward(const PlanRequest& request);
Plan plan_mma_backward(const PlanRequest& request);

}  // namespace sceneops::correlation_ops
