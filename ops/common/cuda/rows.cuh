// A kernel for work on rows, in which neighbouring lanes take neighbouring units of one row.

#pragma once

#include <initializer_list>

#include "ops/common/cuda/threads.cuh"
#include "ops/common/divider.h"

namespace sceneops {

constexpr int kRowThreads = 256;

template <class Step>
struct RowsJob {
  int64_t rows;
  int64_t units;
  Divider lanes;
  int rows_per_block;
  Step step;
};

template <class Step>
__global__ void __launch_bounds__(kRowThreads) rows_kernel(const RowsJob<Step> job) {
  int row_in_block = threadIdx.x;
  const int lane = job.lanes.take_digit(row_in_block);
  if (row_in_block >= job.rows_per_block) return;
  for (int64_t row = int64_t{blockIdx.x} * job.rows_per_block + row_in_block; row < job.rows;
       row += int64_t{gridDim.x} * job.rows_per_block) {
#pragma unroll 1
    for (int64_t unit = lane; unit < job.units; unit += job.lanes.divisor()) job.step(row, unit);
  }
}

// Calls step(row, unit) for each.
template <class Step>
cudaError_t for_each_unit(const Gpu& gpu, int64_t rows, int64_t units, const Step& step) {
  const auto lanes = static_cast<int>(lesser<int64_t>(units, kRowThreads));
  const int rows_per_block = kRowThreads / lanes;
  return launch(rows_kernel<Step>, gpu, blocks_for(rows, rows_per_block), kRowThreads, 0,
                RowsJob<Step>{rows, units, Divider(lanes), rows_per_block, step});
}

// The most bytes, up to 16, that one access can move anywhere in these arrays of rows.
inline int access_bytes(int64_t row_bytes, std::initializer_list<const void*> arrays) {
  uintptr_t bits = row_bytes | 16;
  for (const void* array : arrays) bits |= reinterpret_cast<uintptr_t>(array);
  return static_cast<int>(bits & -bits);
}

}  // namespace sceneops
