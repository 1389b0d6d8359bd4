// Sorting and selecting with CUB, in a file of their own because they are slow to compile.

#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "ops/nms/cuda/launchers.h"

namespace sceneops::nms_ops::cuda {
namespace {

struct HasFate {
  Fate wanted;

  SCENEOPS_INLINE bool operator()(Fate fate) const { return fate == wanted; }
};

}  // namespace

cudaError_t radix_sort(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                       const RadixArrays& arrays, int& sorted) {
  cub::DoubleBuffer<uint64_t> keys(arrays.keys[0], arrays.keys[1]);
  cub::DoubleBuffer<int> ids(arrays.ids[0], arrays.ids[1]);
  const cudaError_t status = cub::DeviceRadixSort::SortPairs(
      scratch, scratch_bytes, keys, ids, arrays.count, 0, arrays.key_bits, gpu.stream);
  sorted = ids.selector;
  return status;
}

cudaError_t select_kept_ids(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                            const Order& order, const Fate* fates, int64_t* ids, int* count) {
  return cub::DeviceSelect::FlaggedIf(scratch, scratch_bytes, order.ids, fates, ids, count,
                                      order.capacity, HasFate{Fate::kKept}, gpu.stream);
}

cudaError_t select_open_ranks(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                              const Fate* fates, int size, const Order& ranks) {
  return cub::DeviceSelect::FlaggedIf(scratch, scratch_bytes, thrust::counting_iterator<int>(0),
                                      fates, ranks.ids, ranks.counts, size, HasFate{Fate::kOpen},
                                      gpu.stream);
}

}  // namespace sceneops::nms_ops::cuda
