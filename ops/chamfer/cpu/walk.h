// The pruned search. Near queries walk a tree together, one in each lane of a vector. Compiled once
// for each vector width.

#pragma once

#include "ops/chamfer/curve.h"
#include "ops/common/cpu/simd_level.h"

namespace sceneops::chamfer_ops::cpu {

constexpr int kLeafPoints = 16;
constexpr int kFanOut = 16;
constexpr int kMaxLevels = 7;

// Points that follow each other on the curve. The last leaf is padded with NaN and kNoPoint.
template <class T>
struct alignas(64) Leaf {
  T coordinates[kTreeDims][kLeafPoints];
  Key<T> indices[kLeafPoints];
};

// After every key of a neighbour.
template <class T>
constexpr Key<T> kNoChild = Neighbour<T>::none().key + 1;

// The bounding boxes of up to kFanOut leaves or packs. They ignore NaN.
template <class T>
struct alignas(64) Pack {
  T low[kTreeDims][kFanOut];
  T high[kTreeDims][kFanOut];
  Key<T> least_index[kFanOut];
  // From any query: 0, or kNanKey where an axis holds only NaN, or kNoChild.
  Key<T> least_key[kFanOut];
};

template <class T>
struct TreeView {
  const Leaf<T>* leaves;
  int levels;
  const Pack<T>* packs[kMaxLevels];  // Level 0 bounds the leaves, and the last has one pack.
};

// Writes (kLeafPoints, k) neighbours, nearest first, but for the padding. k is at most the number
// of targets. The leaf of targets at `start` is tried first: a near one lets the walk prune from
// the root on. Returns a good start for the next leaf of queries.
template <SimdLevel kLevel, class T, int kNorm>
int walk_for(const TreeView<T>& targets, const Leaf<T>& queries, int k, Neighbour<T>* found,
             int start);

template <class T>
auto walk_kernel(int norm) {
  return for_simd_level([&](auto level) {
    return norm == 2 ? &walk_for<level.value, T, 2> : &walk_for<level.value, T, 1>;
  });
}

}  // namespace sceneops::chamfer_ops::cpu
