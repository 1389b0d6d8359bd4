// The CPU's searches, which are compiled once for each vector width.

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

// These three write at most k neighbours of one query, in order, and return their number.

template <SimdLevel kLevel, class T>
int scan_ball(const BlockedCloud<T>& targets, const T* query, int k, Ball ball,
              Neighbour<T>* found);

// One cloud of a flat BVH, and a query in kBvhDims dimensions.
template <class T>
struct Probe {
  const flat::PointBvh<T>& bvh;
  int64_t cloud;
  T point[kBvhDims];
  int k;
  Neighbour<T>* found;
};

template <SimdLevel kLevel, class T>
int probe_nearest(const Probe<T>& probe, int norm);

template <SimdLevel kLevel, class T>
int probe_ball(const Probe<T>& probe, Ball ball);

}  // namespace sceneops::chamfer_ops::cpu
