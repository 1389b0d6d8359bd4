// The test of ../prefilter.h, for one pair.

#pragma once

#include "ops/common/cuda/launch.cuh"
#include "ops/nms/prefilter.h"

namespace sceneops::nms_ops::cuda {

struct Extent {
  float width;
  float height;
};

__device__ __forceinline__ Extent overlap(const Aabb& a, const Aabb& b) {
  return {fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1)};
}

__device__ __forceinline__ bool exceeds(Extent common, float min_overlap, float other_min_overlap) {
  return fmaf(fmaxf(common.width, 0), common.height, -min_overlap) > other_min_overlap;
}

// It ignores the ranks.
__device__ __forceinline__ bool passes_prefilter(const Proxy& a, const Proxy& b) {
  return exceeds(overlap(a.aabb, b.aabb), a.min_overlap, b.min_overlap) & (a.label == b.label);
}

__device__ __forceinline__ bool may_suppress(const Proxy& other, const Proxy& query) {
  return passes_prefilter(query, other) & (other.rank < query.rank);
}

__device__ __forceinline__ bool may_suppress(const Bounds& others, const Proxy& query) {
  const Extent common = overlap(others.aabb, query.aabb);
  const Extent largest{fminf(common.width, others.width), fminf(common.height, others.height)};
  return exceeds(largest, query.min_overlap,
                 fmaxf(others.min_overlap, query.suppressor_min_overlap)) &
         (others.rank < query.rank) & (others.min_label <= query.label) &
         (query.label <= others.max_label);
}

}  // namespace sceneops::nms_ops::cuda
