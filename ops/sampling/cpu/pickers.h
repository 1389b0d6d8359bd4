// The loops of farthest-point sampling, which are compiled once for each vector width. Each writes
// one cloud's picks after the first, and returns how many there are with that one.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/common/spatial/cpu/point_bvh.h"
#include "ops/sampling/kernels.h"

namespace sceneops::sampling_ops::cpu {

using namespace spatial::cpu;

static_assert(kLeafPoints == kFanOut);

// Of a leaf's points, or of the farthest point below each child of a node.
template <class T>
struct alignas(64) Gaps {
  Gap<T> gaps[kFanOut];
};

template <class T>
struct NodeState : Gaps<T> {
  Key<T> indices[kFanOut];
};

template <class T>
struct PrunedCloud {
  PointBvhView<T> bvh;
  Gaps<T>* leaves;
  NodeState<T>* nodes[kMaxLevels];
};

template <SimdLevel kLevel, class T>
int pick_with_bvh(const FarthestParams& params, int64_t cloud, const PrunedCloud<T>& state);

// `gaps` has one for each point.
template <SimdLevel kLevel, class T>
int pick_from_planes(const FarthestParams& params, int64_t cloud, Gap<T>* gaps);

}  // namespace sceneops::sampling_ops::cpu
