// Tests each query against every target, in any dimension, a SIMD vector of targets at a time.

#include "ops/chamfer/cpu/lanes.h"
#include "ops/chamfer/cpu/searches.h"
#include "ops/chamfer/cpu/top_k.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// Blocks come in index order, so a later point never wins a tie. kDims is 0 if the dimension is
// known only at run time.
template <class T, int kNorm, int kDims>
SCENEOPS_INLINE void test_block(const BlockedCloud<T>& targets, int64_t block, const T* query,
                                const Heap<T>& heap, bool is_single) {
  constexpr int kVectors = kBlockPoints / kLanes<T>;
  const int64_t dims = kDims > 0 ? kDims : targets.dims;
  const T* coordinates = targets.coordinates + block * dims * kBlockPoints;
  Vector<T> sums[kVectors] = {};
  for (int64_t axis = 0; axis < dims; ++axis, coordinates += kBlockPoints) {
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
  Key<T> all[kBlockPoints];
  __builtin_memcpy(all, keys, sizeof(all));
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    const Neighbour<T> candidate{all[lane], static_cast<int>(block * kBlockPoints + lane)};
    if (candidate < heap.worst() && candidate.index < targets.length) heap.replace_worst(candidate);
  }
}

// Every query is tested against a tile of blocks while that is in the L1 cache.
template <class T, int kNorm, int kDims>
void test_tiles(const BlockedCloud<T> targets, const T* queries, int count, int k,
                Neighbour<T>* found) {
  constexpr int64_t kTileBytes = 16 << 10;
  const int64_t blocks = ceil_div(targets.length, kBlockPoints);
  const int64_t tile = ceil_div(kTileBytes, targets.dims * kBlockPoints * int64_t{sizeof(T)});
  for (int64_t first = 0; first < blocks; first += tile) {
    for (int64_t query = 0; query < count; ++query) {
      const Heap<T> heap(found + query * k, k);
      for (int64_t block = first; block < min(first + tile, blocks); ++block) {
        test_block<T, kNorm, kDims>(targets, block, queries + query * targets.dims, heap, k == 1);
      }
    }
  }
}

}  // namespace

template <SimdLevel kLevel, class T>
void brute_force(const BlockedCloud<T>& targets, const T* queries, int count, int k, int norm,
                 Neighbour<T>* found) {
  const auto in_3d = norm == 2 ? test_tiles<T, 2, 3> : test_tiles<T, 1, 3>;
  const auto in_any = norm == 2 ? test_tiles<T, 2, 0> : test_tiles<T, 1, 0>;
  for (int64_t query = 0; query < count; ++query) Heap<T>(found + query * k, k).clear();
  (targets.dims == 3 ? in_3d : in_any)(targets, queries, count, k, found);
  for (int64_t query = 0; query < count; ++query) Heap<T>(found + query * k, k).sort();
}

template void brute_force<simd::kLevel>(const BlockedCloud<float>&, const float*, int, int, int,
                                        Neighbour<float>*);
template void brute_force<simd::kLevel>(const BlockedCloud<double>&, const double*, int, int, int,
                                        Neighbour<double>*);

}  // namespace sceneops::chamfer_ops::cpu
