// The neighbour searches' kernel entry points. Arguments have been checked, there is at least one
// query, and every tensor is contiguous.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/spatial/points.h"

namespace sceneops::chamfer_ops {

using namespace spatial;

// The points of both sides together. They are counted in 32 bits, with room to round up.
constexpr int64_t kMaxPoints = int64_t{1} << 30;

// One side of a call: a batch of clouds, and where their points' neighbours go.
struct Side : Clouds {
  void* distances;  // Null if this side asks for none.
  int64_t* indices;

  template <class T>
  SCENEOPS_INLINE void write(int64_t offset, Neighbour<T> neighbour) const {
    const bool exists = neighbour.index != kNoPoint;
    static_cast<T*>(distances)[offset] = exists ? from_bits<T>(neighbour.key) : -T{0};
    indices[offset] = exists ? neighbour.index : -1;
  }
};

// A kept BVH follows a few words that hold the seal. No float32 has that value, so it shows whether
// a moving average has rounded a model's buffers.
constexpr int32_t kTreeSeal = 0x5ce9e0b5;
constexpr int kSealWords = 4;

// Finds each query's k nearest targets, and for Chamfer each target's nearest query too. It writes
// nothing for padded queries, or past the targets' length.
struct SearchParams {
  Side queries;
  Side targets;
  int batch;
  int64_t dims;
  int element_bytes;
  int norm;
  int64_t k;
  // A flat BVH of the targets, or null. With one, the search is not mutual, and only the BVH knows
  // the targets' lengths.
  void* tree = nullptr;

  SCENEOPS_INLINE bool is_mutual() const { return targets.distances != nullptr; }

  SCENEOPS_INLINE SearchParams reversed() const {
    return {targets, queries, batch, dims, element_bytes, norm, k};
  }
};

void find_neighbours(Cpu cpu, const SearchParams& params);
void find_neighbours(const Gpu& gpu, const SearchParams& params);

// The squares of two radii, as Keys.
struct Ball {
  int64_t inner;
  int64_t outer;

  // The centre itself is never too near, as in mmcv.
  template <class Integer>
  SCENEOPS_INLINE bool holds(Integer key) const {
    return (key < static_cast<Integer>(outer)) &
           ((key >= static_cast<Integer>(inner)) | (key == 0));
  }
};

// As find_neighbours, but for the k lowest indices in the ball around each query. The norm is 2.
void find_in_balls(Cpu cpu, const SearchParams& params, Ball ball);
void find_in_balls(const Gpu& gpu, const SearchParams& params, Ball ball);

// `tree` has the bytes of a flat BVH for clouds of at most kBvhDims dimensions.
struct TreeParams {
  Clouds clouds;
  int batch;
  int dims;
  int element_bytes;
  void* tree;
};

void build_tree(Cpu cpu, const TreeParams& params);
void build_tree(const Gpu& gpu, const TreeParams& params);

// The derivative of add_axis by the difference. At zero the L1 slope is -1, as in PyTorch3D.
template <class T>
SCENEOPS_INLINE T slope(int norm, T difference) {
  return norm == 2 ? 2 * difference : difference > 0 ? T{1} : T{-1};
}

// `search.queries.distances` holds the distances' gradient. `grad_targets` starts as zeros.
struct BackwardParams {
  SearchParams search;
  void* grad_queries;
  void* grad_targets;

  template <class T>
  SCENEOPS_INLINE bool is_finite_pair(int64_t query, int64_t target) const {
    const T* own = static_cast<const T*>(search.queries.points) + query * search.dims;
    const T* other = static_cast<const T*>(search.targets.points) + target * search.dims;
    for (int64_t axis = 0; axis < search.dims; ++axis) {
      if ((own[axis] - other[axis]) * 0 != 0) return false;
    }
    return true;
  }

  // Writes the gradient of one coordinate of one query, and calls add(address, value) for that of
  // each of its neighbours.
  template <class T, class Add>
  SCENEOPS_INLINE void backpropagate(int64_t cloud, int64_t query, int64_t axis, Add add) const {
    const int64_t dims = search.dims;
    const T own = static_cast<const T*>(search.queries.points)[query * dims + axis];
    T total = 0;
    for (int64_t offset = query * search.k; offset < (query + 1) * search.k; ++offset) {
      const int64_t index = search.queries.indices[offset];
      const T grad = static_cast<const T*>(search.queries.distances)[offset];
      if (!is_inside(index, search.targets.size)) continue;
      const int64_t neighbour = cloud * search.targets.size + index;
      // A distance that the loss leaves out adds nothing, even if its points are not finite. Its
      // gradient is 0, or NaN if a function such as a root came between.
      if (grad == 0 || (grad != grad && !is_finite_pair<T>(query, neighbour))) continue;
      const int64_t target = neighbour * dims + axis;
      const T term =
          grad * slope(search.norm, own - static_cast<const T*>(search.targets.points)[target]);
      total += term;
      add(static_cast<T*>(grad_targets) + target, -term);
    }
    static_cast<T*>(grad_queries)[query * dims + axis] = total;
  }
};

void distance_backward(Cpu cpu, const BackwardParams& params);
// For float32 only. It adds with atomics.
void distance_backward(const Gpu& gpu, const BackwardParams& params);

}  // namespace sceneops::chamfer_ops
