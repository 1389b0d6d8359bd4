// The kernels that leave the map as it is.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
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
struct CopyUnit {
  RowCopies copies;
  int64_t units;

  __device__ __forceinline__ void operator()(int64_t row, int64_t unit) const {
    auto* const values = static_cast<Unit*>(copies.values);
    const bool is_flagged = copies.batch.flag[row];
    Unit& stored = static_cast<Unit*>(copies.storage)[copies.batch.index[row] * units + unit];
    if (copies.direction == Direction::kGather) {
      values[row * units + unit] = is_flagged ? stored : Unit{};
    } else if (is_flagged) {
      stored = values ? values[row * units + unit] : Unit{};
    }
  }
};

template <class Unit>
cudaError_t copy_units(const Gpu& gpu, const RowCopies& copies) {
  const int64_t units = copies.row_bytes / sizeof(Unit);
  return for_each_in_rows(gpu, copies.batch.count, units, CopyUnit<Unit>{copies, units});
}

}  // namespace

cudaError_t launch_find(const Gpu& gpu, const Table& table, const Batch& batch) {
  return with_layout(table.words, [&](auto words) {
    return launch(find_kernel<words.value>, gpu, blocks_for(batch.count, kFindThreads),
                  kFindThreads, 0, FindJob{table, batch});
  });
}

cudaError_t launch_row_copies(const Gpu& gpu, const RowCopies& copies) {
  const int bytes = access_bytes(copies.row_bytes, {copies.values, copies.storage});
  return bytes == 16  ? copy_units<uint4>(gpu, copies)
         : bytes >= 4 ? copy_units<uint32_t>(gpu, copies)
                      : copy_units<uint8_t>(gpu, copies);
}

}  // namespace sceneops::hash_ops::cuda
