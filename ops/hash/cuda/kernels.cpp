// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/hash/kernels.h"

#include "ops/common/cuda/device_scope.h"
#include "ops/common/cuda/memory.h"
#include "ops/hash/cuda/launchers.h"

namespace sceneops::hash_ops {

template <>
void CudaKernels::find(c10::Device device, const Table& table, const Batch& batch) {
  const DeviceScope scope(device);
  check(cuda::launch_find(scope.gpu(), table, batch));
}

template <>
Outcome CudaKernels::insert(c10::Device device, const Table& table, const Insertion& insertion) {
  const DeviceScope scope(device);
  const Gpu gpu = scope.gpu();
  const auto launch = [&](Outcome* outcome) {
    with_carver([&](Carver& memory) {
      check(cuda::launch_insert(gpu, table, insertion, outcome, memory));
    });
  };
  if (!insertion.is_checked) {
    launch(nullptr);
    return Outcome::kDone;
  }
  const Mailbox<Outcome> outcome(Outcome::kPending);
  launch(outcome.on_device());
  return outcome.watch(gpu, Outcome::kPending);
}

template <>
void CudaKernels::erase(c10::Device device, const Table& table, const Batch& batch) {
  const DeviceScope scope(device);
  const Gpu gpu = scope.gpu();
  with_carver([&](Carver& memory) { check(cuda::launch_erase(gpu, table, batch, memory)); });
}

template <>
void CudaKernels::copy_rows(c10::Device device, const RowCopies& copies) {
  const DeviceScope scope(device);
  check(cuda::launch_row_copies(scope.gpu(), copies));
}

}  // namespace sceneops::hash_ops
