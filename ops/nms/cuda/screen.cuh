// The screen of hull.h, for one pair.

#pragma once

#include "ops/common/cuda/launch.cuh"
#include "ops/nms/hull.h"

namespace sceneops::nms_ops::cuda {

struct Extent {
  float width;
  float height;
};

__device__ __forceinline__ Extent overlap(const Outline& a, const Outline& b) {
  return {fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1)};
}

__device__ __forceinline__ bool exceeds(Extent shared, float quota, float other_quota) {
  return fmaf(fmaxf(shared.width, 0), shared.height, -quota) > other_quota;
}

// The caller knows which ranks first.
__device__ __forceinline__ bool may_clash(const Hull& a, const Hull& b) {
  return exceeds(overlap(a.outline, b.outline), a.quota, b.quota) & (a.label == b.label);
}

__device__ __forceinline__ bool may_suppress(const Hull& rival, const Hull& query) {
  return may_clash(query, rival) & (rival.rank < query.rank);
}

__device__ __forceinline__ bool may_suppress(const Bounds& rivals, const Hull& query) {
  const Extent shared = overlap(rivals.outline, query.outline);
  const Extent most{fminf(shared.width, rivals.width), fminf(shared.height, rivals.height)};
  return exceeds(most, query.quota, fmaxf(rivals.quota, query.least_rival_quota)) &
         (rivals.rank < query.rank) & (rivals.least_label <= query.label) &
         (query.label <= rivals.greatest_label);
}

}  // namespace sceneops::nms_ops::cuda
