// Grid-stride kernels for independent items. A Step is a struct with a device operator(), which
// becomes the kernel's parameter. With no items, nothing is launched.

#pragma once

#include "ops/common/cuda/warp.cuh"
#include "ops/common/divider.h"

namespace sceneops {

constexpr int kForEachThreads = 256;

template <class Step>
struct ItemsParams {
  Step step;
  int64_t count;
};

template <int kThreads, int kLanesPerItem, class Step>
__global__ void __launch_bounds__(kThreads) items_kernel(const ItemsParams<Step> params) {
  const int64_t stride = threads_in_grid() / kLanesPerItem;
#pragma unroll 1  // Nearly every thread takes one item.
  for (int64_t item = thread_in_grid() / kLanesPerItem; item < params.count; item += stride) {
    params.step(item);
  }
}

// One thread calls step(item) for each item below `count`.
template <int kThreads = kForEachThreads, class Step>
void for_each_item(const Gpu& gpu, int64_t count, const Step& step) {
  if (count == 0) return;
  launch(items_kernel<kThreads, 1, Step>, gpu, blocks_for(count, kThreads), kThreads, 0,
         ItemsParams<Step>{step, count});
}

// All lanes of one warp call step(item) together.
template <int kThreads = kForEachThreads, class Step>
void for_each_item_by_warp(const Gpu& gpu, int64_t count, const Step& step) {
  if (count == 0) return;
  launch(items_kernel<kThreads, kWarpSize, Step>, gpu, blocks_for(count, kThreads / kWarpSize),
         kThreads, 0, ItemsParams<Step>{step, count});
}

template <class Step>
struct RowsParams {
  int64_t rows;
  int64_t columns;
  Divider lanes;
  int rows_per_block;
  Step step;
};

template <class Step>
__global__ void __launch_bounds__(kForEachThreads) rows_kernel(const RowsParams<Step> params) {
  int row_in_block = threadIdx.x;
  const int lane = params.lanes.divmod(row_in_block);
  if (row_in_block >= params.rows_per_block) return;
  for (int64_t row = int64_t{blockIdx.x} * params.rows_per_block + row_in_block; row < params.rows;
       row += int64_t{gridDim.x} * params.rows_per_block) {
#pragma unroll 1
    for (int64_t column = lane; column < params.columns; column += params.lanes.divisor()) {
      params.step(row, column);
    }
  }
}

// Calls step(row, column) for each. Neighbouring lanes take neighbouring columns, so that accesses
// to a row are coalesced.
template <class Step>
void for_each_in_rows(const Gpu& gpu, int64_t rows, int64_t columns, const Step& step) {
  if (rows == 0 || columns == 0) return;
  const auto lanes = static_cast<int>(min<int64_t>(columns, kForEachThreads));
  const int rows_per_block = kForEachThreads / lanes;
  launch(rows_kernel<Step>, gpu, blocks_for(rows, rows_per_block), kForEachThreads, 0,
         RowsParams<Step>{rows, columns, Divider(lanes), rows_per_block, step});
}

}  // namespace sceneops
