// The kernels that leave the table as it is: find, with a thread for each key, and the gather and
// scatter of rows, with a thread for each vector of up to 16 bytes.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/hash/kernels.h"

namespace sceneops::hash_ops {
namespace {

struct FindParams {
  Table table;
  Batch batch;
};

// Not for_each_item, which would put the check of `meta` inside the loop.
template <int kInline>
__global__ void __launch_bounds__(kForEachThreads) find_kernel(const FindParams params) {
  const auto& [table, batch] = params;
  const uint32_t max_probes = table.max_probes();
  for (int64_t row = thread_in_grid(); row < batch.count; row += threads_in_grid()) {
    const auto key = table.key_of<kInline>(batch.rows + row * table.words);
    batch.set_result(row, table.find(key, batch.is_usable(row) ? max_probes : 0).index);
  }
}

template <class T>
struct CopyVector {
  CopyRowsParams params;
  int64_t columns;

  __device__ __forceinline__ void operator()(int64_t row, int64_t column) const {
    auto* const values = static_cast<T*>(params.values);
    const bool is_flagged = params.batch.flag[row];
    T& stored = static_cast<T*>(params.storage)[params.batch.index[row] * columns + column];
    if (params.direction == Direction::kGather) {
      values[row * columns + column] = is_flagged ? stored : T{};
    } else if (is_flagged) {
      stored = values ? values[row * columns + column] : T{};
    }
  }
};

template <class T>
void copy_vectors(const Gpu& gpu, const CopyRowsParams& params) {
  const int64_t columns = params.row_bytes / sizeof(T);
  for_each_in_rows(gpu, params.batch.count, columns, CopyVector<T>{params, columns});
}

}  // namespace

void find(const Gpu& gpu, const Table& table, const Batch& batch) {
  dispatch_layout(table.words, [&](auto words) {
    launch(find_kernel<words.value>, gpu, blocks_for(batch.count, kForEachThreads), kForEachThreads,
           0, FindParams{table, batch});
  });
}

void copy_rows(const Gpu& gpu, const CopyRowsParams& params) {
  const int bytes = access_bytes(params.row_bytes, {params.values, params.storage});
  if (bytes == 16) return copy_vectors<uint4>(gpu, params);
  bytes >= 4 ? copy_vectors<uint32_t>(gpu, params) : copy_vectors<uint8_t>(gpu, params);
}

}  // namespace sceneops::hash_ops
