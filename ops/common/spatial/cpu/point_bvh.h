// The BVH of one point cloud on the CPU.

#pragma once

#include <memory>

#include "ops/common/spatial/cpu/bvh.h"
#include "ops/common/spatial/flat_bvh.h"
#include "ops/common/spatial/points.h"

namespace sceneops::spatial::cpu {

constexpr int kLeafPoints = 16;

// The last leaf is padded with NaN and kNoPoint. Indices are as wide as T, to share its SIMD masks.
template <class T>
struct alignas(64) Leaf {
  T coordinates[kBvhDims][kLeafPoints];
  Key<T> indices[kLeafPoints];
};

// Sorts after the key of every neighbour.
template <class T>
constexpr Key<T> kNoChild = Neighbour<T>::none().key + 1;

// The bounding box of each child, ignoring NaN.
template <class T>
struct alignas(64) Node {
  T low[kBvhDims][kFanOut];
  T high[kBvhDims][kFanOut];
  Key<T> min_index[kFanOut];  // Prunes ties in distance.
  // A bound on the distance from any query: 0, or kNanKey if an axis holds only NaN, or kNoChild.
  Key<T> min_key[kFanOut];
};

template <class T>
using PointBvhView = BvhView<Leaf<T>, Node<T>>;

template <class T>
class PointBvh {
 public:
  // The cloud is not empty, and has at most kBvhDims dimensions. Queries need only the leaves.
  PointBvh(const T* points, int length, int dims, bool has_levels);

  const PointBvhView<T>& view() const { return view_; }

 private:
  std::unique_ptr<Leaf<T>[]> leaves_;
  PointBvhView<T> view_;
  Levels<Node<T>> levels_;
};

// Fills the part of `bvh` that is this cloud's. The cloud may be empty.
template <class T>
void build_flat_bvh(const T* points, int length, int dims, const flat::PointBvh<T>& bvh,
                    int64_t cloud);

}  // namespace sceneops::spatial::cpu
