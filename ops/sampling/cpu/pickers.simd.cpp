#include "ops/sampling/cpu/pickers.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::sampling_ops::cpu {
namespace {

using namespace simd;

template <class T>
SCENEOPS_INLINE Vector<Gap<T>> as_gaps(Vector<T> distances) {
  return reinterpret_cast<Vector<Gap<T>>>(distances);
}

template <class T>
SCENEOPS_INLINE Farthest<T> farthest_of(const Gap<T> (&gaps)[kFanOut],
                                        const Key<T> (&indices)[kFanOut]) {
  Vector<Gap<T>> most = load(gaps);
  SCENEOPS_UNROLL
  for (int i = kLanes<T>; i < kFanOut; i += kLanes<T>) most = vmax(most, load(gaps + i));
  const Gap<T> gap = ~reduce_min<Gap<T>>(~most);
  Vector<Key<T>> lowest = Vector<Key<T>>{} + kNoPoint;
  SCENEOPS_UNROLL
  for (int i = 0; i < kFanOut; i += kLanes<T>) {
    lowest = load(gaps + i) == gap ? vmin(lowest, load(indices + i)) : lowest;
  }
  return {gap, static_cast<int>(reduce_min<Key<T>>(lowest))};
}

// A pick changes nothing in a box that is at least as far from it as the box's farthest point is
// from the earlier picks.
template <class T>
struct Update {
  const PrunedCloud<T>& state;
  T pick[kBvhDims];

  SCENEOPS_INLINE Farthest<T> in_leaf(int index) const {
    const Leaf<T>& leaf = state.bvh.leaves[index];
    auto& gaps = state.leaves[index].gaps;
    SCENEOPS_UNROLL
    for (int first = 0; first < kLeafPoints; first += kLanes<T>) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kBvhDims; ++axis) {
        const Vector<T> differences = pick[axis] - load(leaf.coordinates[axis] + first);
        sums = simd::fma<T>(differences, differences, sums);
      }
      store(gaps + first, vmin(load(gaps + first), as_gaps<T>(sums)));
    }
    return farthest_of<T>(gaps, leaf.indices);
  }

  Farthest<T> in_node(int level, int index) const {
    const Node<T>& node = state.bvh.nodes[level][index];
    NodeState<T>& own = state.nodes[level][index];
    unsigned children = 0;
    SCENEOPS_UNROLL
    for (int first = 0; first < kFanOut; first += kLanes<T>) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kBvhDims; ++axis) {
        const Vector<T> outside =
            vmax(pick[axis] - load(node.high[axis] + first),
                 vmax(load(node.low[axis] + first) - pick[axis], Vector<T>{}));
        sums = simd::fma<T>(outside, outside, sums);
      }
      children |= lanes_where(as_gaps<T>(sums) < load(own.gaps + first)) << first;
    }
    for (; children != 0; children &= children - 1) {
      const int slot = __builtin_ctz(children);
      const int child = index * kFanOut + slot;
      const Farthest<T> found = level == 0 ? in_leaf(child) : in_node(level - 1, child);
      own.gaps[slot] = found.gap;
      own.indices[slot] = found.index;
    }
    return farthest_of<T>(own.gaps, own.indices);
  }
};

// update(pick) lowers the gaps, and returns the farthest point.
template <class Step>
SCENEOPS_INLINE int pick_each(const FarthestParams& params, int64_t cloud, const Step& update) {
  int rank = 1;
  for (int pick = 0; rank < params.wanted(cloud); ++rank) {
    const auto farthest = update(pick);
    if (farthest.gap == 0) break;
    params.picks[cloud * params.count + rank] = pick = farthest.index;
  }
  return rank;
}

// Lowers the gaps of kCount points.
template <int kCount, class T>
SCENEOPS_INLINE void lower_from_planes(const FarthestParams& params, const T* planes, int pick,
                                       int first, Gap<T>* gaps) {
  T sums[kCount] = {};
  for (int64_t axis = 0; axis < params.dims; ++axis, planes += params.size) {
    for (int i = 0; i < kCount; ++i) {
      sums[i] = add_axis<2>(sums[i], planes[pick] - planes[first + i]);
    }
  }
  for (int i = 0; i < kCount; ++i) gaps[first + i] = min(gaps[first + i], bits_of(sums[i]));
}

}  // namespace

template <SimdLevel kLevel, class T>
int pick_with_bvh(const FarthestParams& params, int64_t cloud, const PrunedCloud<T>& state) {
  return pick_each(params, cloud, [&](int pick) {
    Update<T> update{state, {}};
    const T* const point = params.point<T>(cloud, pick, params.dims);
    for (int axis = 0; axis < params.dims; ++axis) update.pick[axis] = point[axis];
    return update.in_node(state.bvh.levels - 1, 0);
  });
}

template <SimdLevel kLevel, class T>
int pick_from_planes(const FarthestParams& params, int64_t cloud, Gap<T>* gaps) {
  constexpr int kRun = 4 * kLanes<T>;
  const T* const planes = params.planes_of<T>(cloud);
  const int length = params.length(cloud);
  for (int i = 0; i < length; ++i) gaps[i] = params.first_gap_in(planes, i);
  return pick_each(params, cloud, [&](int pick) {
    if (params.source == Source::kDistances) {
      const T* const row = planes + int64_t{pick} * params.size;
      for (int i = 0; i < length; ++i) gaps[i] = min(gaps[i], given_gap(row[i]));
    } else {
      int first = 0;
      for (; first + kRun <= length; first += kRun) {
        lower_from_planes<kRun>(params, planes, pick, first, gaps);
      }
      for (; first < length; ++first) lower_from_planes<1>(params, planes, pick, first, gaps);
    }
    Farthest<T> farthest{0, 0};
    for (int i = 0; i < length; ++i) farthest.gap = max(farthest.gap, gaps[i]);
    while (gaps[farthest.index] != farthest.gap) ++farthest.index;
    return farthest;
  });
}

template int pick_with_bvh<simd::kLevel>(const FarthestParams&, int64_t, const PrunedCloud<float>&);
template int pick_with_bvh<simd::kLevel>(const FarthestParams&, int64_t,
                                         const PrunedCloud<double>&);
template int pick_from_planes<simd::kLevel, float>(const FarthestParams&, int64_t, Gap<float>*);
template int pick_from_planes<simd::kLevel, double>(const FarthestParams&, int64_t, Gap<double>*);

}  // namespace sceneops::sampling_ops::cpu
