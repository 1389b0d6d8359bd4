// What kernels know of a call, without a torch header. Everything is contiguous.

#pragma once

#include <cstdint>

#include "ops/chamfer/distance.h"
#include "ops/common/accessor.h"

namespace sceneops::chamfer_ops {

// Of both sides together. They are counted in 32 bits, with room to round up.
constexpr int64_t kMaxPoints = int64_t{1} << 30;

// One side of a call: a batch of clouds, and where their points' neighbours go.
struct Side {
  const void* points;
  const int64_t* lengths;  // Null if every cloud is full.
  int size;
  void* distances;  // Null if this side asks for none.
  int64_t* indices;

  // Clamped, since lengths are not checked while a graph is captured.
  SCENEOPS_INLINE int length(int64_t cloud) const {
    return lengths ? static_cast<int>(min<int64_t>(max<int64_t>(lengths[cloud], 0), size)) : size;
  }

  template <class T>
  SCENEOPS_INLINE const T* point(int64_t cloud, int index, int64_t dims) const {
    return static_cast<const T*>(points) + (cloud * size + index) * dims;
  }

  template <class T>
  SCENEOPS_INLINE void write(int64_t place, Neighbour<T> neighbour) const {
    static_cast<T*>(distances)[place] = from_bits<T>(neighbour.key);
    indices[place] = neighbour.index;
  }
};

// Kernels write only the neighbours that exist.
struct Problem {
  Side queries;
  Side targets;
  int batch;
  int64_t dims;
  int element_bytes;
  int norm;
  int64_t k;

  SCENEOPS_INLINE bool is_mutual() const { return targets.distances != nullptr; }

  SCENEOPS_INLINE Problem reversed() const {
    return {targets, queries, batch, dims, element_bytes, norm, k};
  }
};

// `queries.distances` holds their gradient. The points' gradient starts as zeros.
struct GradientJob {
  Problem problem;
  void* grad_queries;
  void* grad_targets;

  template <class T>
  SCENEOPS_INLINE bool is_finite_pair(int64_t query, int64_t target) const {
    const T* own = static_cast<const T*>(problem.queries.points) + query * problem.dims;
    const T* other = static_cast<const T*>(problem.targets.points) + target * problem.dims;
    for (int64_t axis = 0; axis < problem.dims; ++axis) {
      if ((own[axis] - other[axis]) * 0 != 0) return false;
    }
    return true;
  }

  // Calls add(address, value) for the targets' share of one coordinate of one query.
  template <class T, class Add>
  SCENEOPS_INLINE void spread(int64_t cloud, int64_t query, int64_t axis, Add add) const {
    const int64_t dims = problem.dims;
    const T own = static_cast<const T*>(problem.queries.points)[query * dims + axis];
    T total = 0;
    for (int64_t place = query * problem.k; place < (query + 1) * problem.k; ++place) {
      const int64_t index = problem.queries.indices[place];
      const T grad = static_cast<const T*>(problem.queries.distances)[place];
      if (!is_inside(index, problem.targets.size)) continue;
      const int64_t neighbour = cloud * problem.targets.size + index;
      // A distance that the loss leaves out adds nothing, even if its points are not finite. Its
      // gradient is 0, or NaN if a function such as a root came between.
      if (grad == 0 || (grad != grad && !is_finite_pair<T>(query, neighbour))) continue;
      const int64_t target = neighbour * dims + axis;
      const T share =
          grad * slope(problem.norm, own - static_cast<const T*>(problem.targets.points)[target]);
      total += share;
      add(static_cast<T*>(grad_targets) + target, -share);
    }
    static_cast<T*>(grad_queries)[query * dims + axis] = total;
  }
};

}  // namespace sceneops::chamfer_ops
