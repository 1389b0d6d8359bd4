// CUB's part of the sort, in a file of its own because it is slow to compile.

#include <cub/device/device_radix_sort.cuh>

#include "ops/common/cuda/radix_sort.cuh"

namespace sceneops {

void sort_with_cub(const Gpu& gpu, SortMemory& memory, int begin_bit, int end_bit) {
  cub::DoubleBuffer<Item> items(memory.items, memory.spare_items);
  with_cub_storage([&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(storage, bytes, items, memory.points, begin_bit, end_bit,
                                          gpu.stream);
  });
  memory.items = items.Current();
  memory.spare_items = items.Alternate();
}

}  // namespace sceneops
