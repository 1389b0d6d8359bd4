// The hash kernels' launchers. Pointers are device memory.

#pragma once

#include "ops/common/cuda/runtime.h"
#include "ops/hash/jobs.h"

namespace sceneops::hash_ops::cuda {

// read.cu

cudaError_t launch_find(const Gpu& gpu, const Table& table, const Batch& batch);
cudaError_t launch_row_copies(const Gpu& gpu, const RowCopies& copies);

// insert.cu and erase.cu. `outcome` is null or written once, so it may be host memory.

cudaError_t launch_insert(const Gpu& gpu, const Table& table, const Insertion& insertion,
                          Outcome* outcome, Workspace& memory);
cudaError_t launch_erase(const Gpu& gpu, const Table& table, const Batch& batch, Workspace& memory);

}  // namespace sceneops::hash_ops::cuda
