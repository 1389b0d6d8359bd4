// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/hash/kernels.h"

#include "ops/common/cuda/runtime.h"
#include "ops/common/torch/launch.h"
#include "ops/hash/cuda/launchers.h"

namespace sceneops::hash_ops {

template <>
void CudaKernels::find(c10::Device device, const Table& table, const Batch& batch) {
  const GpuScope scope(device);
  check(cuda::launch_find(scope.gpu(), table, batch));
}

template <>
Outcome CudaKernels::insert(c10::Device device, const Table& table, const Insertion& insertion) {
  const GpuScope scope(device);
  const Gpu gpu = scope.gpu();
  const auto launch = [&](Outcome* outcome) {
    with_workspace([&](Workspace& memory) {
      check(cuda::launch_insert(gpu, table, insertion, outcome, memory));
    });
  };
  if (!insertion.is_checked) {
    launch(nullptr);
    return Outcome::kDone;
  }
  const PinnedBuffer<Outcome> outcome(gpu, Outcome::kPending);
  launch(outcome.on_device());
  return outcome.poll();
}

template <>
void CudaKernels::erase(c10::Device device, const Table& table, const Batch& batch) {
  const GpuScope scope(device);
  const Gpu gpu = scope.gpu();
  with_workspace([&](Workspace& memory) { check(cuda::launch_erase(gpu, table, batch, memory)); });
}

template <>
void CudaKernels::copy_rows(c10::Device device, const RowCopies& copies) {
  const GpuScope scope(device);
  check(cuda::launch_row_copies(scope.gpu(), copies));
}

}  // namespace sceneops::hash_ops
