// What each device provides. Shapes have been checked, but not the state's values.

#pragma once

#include <c10/core/Device.h>

#include "ops/hash/jobs.h"

namespace sceneops::hash_ops {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  static void find(c10::Device device, const Table& table, const Batch& batch);
  // On CUDA, an insert that is not checked returns kDone at once.
  static Outcome insert(c10::Device device, const Table& table, const Insertion& insertion);
  static void erase(c10::Device device, const Table& table, const Batch& batch);
  static void copy_rows(c10::Device device, const RowCopies& copies);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::hash_ops
