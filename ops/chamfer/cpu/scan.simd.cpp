#include "ops/chamfer/cpu/scan.h"

#include "ops/chamfer/cpu/heap.h"
#include "ops/chamfer/cpu/lanes.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// Runs come in index order, so no later point wins a tie. kDims is 0 where the dimension is not
// known in advance.
template <class T, int kNorm, int kDims>
SCENEOPS_INLINE void scan_run(const Runs<T>& targets, int64_t run, const T* query,
                              const Heap<T>& heap, bool is_single) {
  constexpr int kVectors = kRunPoints / kLanes<T>;
  const int64_t dims = kDims > 0 ? kDims : targets.dims;
  const T* coordinates = targets.coordinates + run * dims * kRunPoints;
  Vector<T> sums[kVectors] = {};
  for (int64_t axis = 0; axis < dims; ++axis, coordinates += kRunPoints) {
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      sums[i] = add_axes<kNorm, T>(sums[i], query[axis] - load(coordinates + i * kLanes<T>));
    }
  }
  Keys<T> keys[kVectors];
  Keys<T> nearest = keys[0] = keys_of<T>(sums[0]);
#pragma GCC unroll 16
  for (int i = 1; i < kVectors; ++i) {
    keys[i] = keys_of<T>(sums[i]);
    nearest = vmin(keys[i], nearest);
  }
  Key<T> limit = heap.worst().key;
  if (simd::lanes_where(nearest < limit) == 0) return;

  if (is_single) limit = simd::reduce_min<Key<T>>(nearest) + 1;
  unsigned lanes = 0;
#pragma GCC unroll 16
  for (int i = 0; i < kVectors; ++i) lanes |= simd::lanes_where(keys[i] < limit) << i * kLanes<T>;
  Key<T> all[kRunPoints];
  __builtin_memcpy(all, keys, sizeof(all));
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    const Neighbour<T> candidate{all[lane], static_cast<int>(run * kRunPoints + lane)};
    if (candidate < heap.worst() && candidate.index < targets.length) heap.replace_worst(candidate);
  }
}

// All queries meet a tile of runs while it is in the nearest cache.
template <class T, int kNorm, int kDims>
void scan_tiles(const Runs<T> targets, const T* queries, int count, int k, Neighbour<T>* found) {
  constexpr int64_t kTileBytes = 16 << 10;
  const int64_t runs = ceil_div(targets.length, kRunPoints);
  const int64_t tile = ceil_div(kTileBytes, targets.dims * kRunPoints * int64_t{sizeof(T)});
  for (int64_t first = 0; first < runs; first += tile) {
    for (int64_t query = 0; query < count; ++query) {
      const Heap<T> heap(found + query * k, k);
      for (int64_t run = first; run < min(first + tile, runs); ++run) {
        scan_run<T, kNorm, kDims>(targets, run, queries + query * targets.dims, heap, k == 1);
      }
    }
  }
}

}  // namespace

template <SimdLevel kLevel, class T, int kNorm>
void scan_for(const Runs<T>& targets, const T* queries, int count, int k, Neighbour<T>* found) {
  for (int64_t query = 0; query < count; ++query) Heap<T>(found + query * k, k).clear();
  if (targets.dims == 3) {
    scan_tiles<T, kNorm, 3>(targets, queries, count, k, found);
  } else {
    scan_tiles<T, kNorm, 0>(targets, queries, count, k, found);
  }
  for (int64_t query = 0; query < count; ++query) Heap<T>(found + query * k, k).sort();
}

template void scan_for<simd::kLevel, float, 1>(const Runs<float>&, const float*, int, int,
                                               Neighbour<float>*);
template void scan_for<simd::kLevel, float, 2>(const Runs<float>&, const float*, int, int,
                                               Neighbour<float>*);
template void scan_for<simd::kLevel, double, 1>(const Runs<double>&, const double*, int, int,
                                                Neighbour<double>*);
template void scan_for<simd::kLevel, double, 2>(const Runs<double>&, const double*, int, int,
                                                Neighbour<double>*);

}  // namespace sceneops::chamfer_ops::cpu
