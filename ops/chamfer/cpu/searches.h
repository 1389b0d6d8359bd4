// The CPU's two searches, which are compiled once for each vector width.

#pragma once

#include "ops/chamfer/kernels.h"
#include "ops/common/cpu/simd_level.h"
#include "ops/common/spatial/cpu/point_bvh.h"

namespace sceneops::chamfer_ops::cpu {

using namespace spatial::cpu;

constexpr int kBlockPoints = 32;

// A cloud in its given order, transposed in blocks so that each axis loads as vectors.
template <class T>
struct BlockedCloud {
  int length;
  int64_t dims;
  const T* coordinates;  // (blocks, dims, kBlockPoints), padded with NaN.
};

// Writes (count, k) neighbours, nearest first. k is at most the cloud's length.
template <SimdLevel kLevel, class T>
void brute_force(const BlockedCloud<T>& targets, const T* queries, int count, int k, int norm,
                 Neighbour<T>* found);

// Writes (kLeafPoints, k) neighbours, nearest first, but none for the leaf's padding. k is at most
// the number of targets. It tests the targets' leaf `start` first, since a near leaf lets it prune
// from the root on. Returns a good start for the next leaf of queries.
template <SimdLevel kLevel, class T>
int search_bvh(const PointBvhView<T>& targets, const Leaf<T>& queries, int k, int norm,
               Neighbour<T>* found, int start);

}  // namespace sceneops::chamfer_ops::cpu
