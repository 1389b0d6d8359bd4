// What the GPU's bounding volume hierarchies (BVHs) share.
//
// Items are sorted along a Hilbert curve. A node of level 0 bounds 32 consecutive items, and a
// higher node 32 consecutive nodes, so that a warp loads and tests all the children at once. There
// are no pointers: lane i takes child 32 n + i of node n.
//
// Each kind has its own builder. point_bvh.cu sorts and bounds a whole batch in one cooperative
// launch. A BVH whose leaves stay, and whose bounds are refitted to ever fewer items, would pay for
// that sort each time, and needs only warp_union.

#pragma once

#include "ops/common/portable.h"

#ifdef __CUDACC__
#include "ops/common/cuda/warp.cuh"
#endif

namespace sceneops::spatial::cuda {

constexpr int kFanOutBits = 5;
constexpr int kFanOut = 1 << kFanOutBits;

SCENEOPS_INLINE int nodes_at_level(int items, int level) {
  return ((items - 1) >> kFanOutBits * (level + 1)) + 1;
}

#ifdef __CUDACC__
static_assert(kFanOut == kWarpSize);

// Gives every lane the union of all lanes' bounds, by Bounds::include.
template <class Bounds>
__device__ __forceinline__ Bounds warp_union(Bounds bounds) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    bounds.include(shuffle(bounds, lane_index() ^ step));
  }
  return bounds;
}
#endif

}  // namespace sceneops::spatial::cuda
