// The searches, compiled once for each vector width.

#pragma once

#include "ops/chamfer/curve.h"
#include "ops/chamfer/problem.h"
#include "ops/common/cpu/simd_level.h"

namespace sceneops::chamfer_ops::cpu {

constexpr int kLeafPoints = 32;
constexpr int kFanOut = 16;
constexpr int kMaxLevels = 7;

// The bounding boxes of up to kFanOut leaves or packs. They ignore NaN.
template <class T>
struct Pack {
  T low[kTreeDims][kFanOut];
  T high[kTreeDims][kFanOut];
  Key<T> least_index[kFanOut];  // kNoPoint for a child that does not exist.
};

// One cloud in leaves. With levels, the leaves follow a curve; without, the points' own order.
template <class T>
struct TreeView {
  int length;
  int64_t dims;
  const T* coordinates;  // (leaves, dims, kLeafPoints), padded with NaN.
  const int* indices;    // Padded with kNoPoint.
  int levels;
  const Pack<T>* packs[kMaxLevels];  // Level 0 bounds the leaves, and the last has one pack.
};

// The queries that are searched together.
constexpr int kQueryBatch = 32;

template <class T>
struct QueryBatch {
  int count;
  const T* points[kQueryBatch];
  int k;                // At most the cloud's length.
  Neighbour<T>* found;  // (count, k), nearest first.
};

// A bit for each query of a batch.
using QuerySet = uint64_t;

// Returns those of the chosen queries for which pruning did not pay. A tree without levels finishes
// all.
template <SimdLevel kLevel, class T, int kNorm>
QuerySet search_for(const TreeView<T>& tree, const QueryBatch<T>& queries, QuerySet chosen);

template <class T>
auto search_kernel(int norm) {
  return for_simd_level([&](auto level) {
    return norm == 2 ? &search_for<level.value, T, 2> : &search_for<level.value, T, 1>;
  });
}

}  // namespace sceneops::chamfer_ops::cpu
