// The kernels that leave the map as it is.

#include "ops/common/cuda/rows.cuh"
#include "ops/hash/cuda/launchers.h"

namespace sceneops::hash_ops::cuda {
namespace {

constexpr int kFindThreads = 256;

struct FindJob {
  Table table;
  Batch batch;
};

template <int kInline>
__global__ void __launch_bounds__(kFindThreads) find_kernel(const FindJob job) {
  const auto& [table, batch] = job;
  const uint32_t reach = table.reach();
  for (int64_t row = thread_in_grid(); row < batch.count; row += threads_in_grid()) {
    const auto key = table.key_of<kInline>(batch.rows + row * table.words);
    batch.answer(row, table.find(key, batch.is_usable(row) ? reach : 0).index);
  }
}

template <class Unit>
struct WriteUnit {
  RowWrites writes;
  int64_t units;

  __device__ __forceinline__ void operator()(int64_t row, int64_t unit) const {
    if (!writes.batch.flag[row]) return;
    const auto* const values = static_cast<const Unit*>(writes.values);
    static_cast<Unit*>(writes.storage)[writes.batch.index[row] * units + unit] =
        values ? values[row * units + unit] : Unit{};
  }
};

template <class Unit>
cudaError_t write_units(const Gpu& gpu, const RowWrites& writes) {
  const int64_t units = writes.row_bytes / sizeof(Unit);
  return for_each_unit(gpu, writes.batch.count, units, WriteUnit<Unit>{writes, units});
}

}  // namespace

cudaError_t launch_find(const Gpu& gpu, const Table& table, const Batch& batch) {
  return with_layout(table.words, [&](auto words) {
    return launch(find_kernel<words.value>, gpu, blocks_for(batch.count, kFindThreads),
                  kFindThreads, 0, FindJob{table, batch});
  });
}

cudaError_t launch_row_writes(const Gpu& gpu, const RowWrites& writes) {
  const int bytes = access_bytes(writes.row_bytes, {writes.values, writes.storage});
  return bytes == 16  ? write_units<uint4>(gpu, writes)
         : bytes >= 4 ? write_units<uint32_t>(gpu, writes)
                      : write_units<uint8_t>(gpu, writes);
}

}  // namespace sceneops::hash_ops::cuda
