// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/voxel/kernels.h"

#include "ops/common/cuda/device_scope.h"
#include "ops/common/cuda/memory.h"
#include "ops/voxel/cuda/launchers.h"

namespace sceneops::voxel_ops {

template <>
void CudaKernels::locate(c10::Device device, const Clouds& clouds, Cell* cells) {
  const DeviceScope scope(device);
  check(cuda::launch_locate(scope.gpu(), clouds, cells));
}

template <>
void CudaKernels::assign(c10::Device device, const Clouds& clouds, const Assignment& assignment) {
  const DeviceScope scope(device);
  const Gpu gpu = scope.gpu();
  with_carver([&](Carver& memory) { check(cuda::launch_assign(gpu, clouds, assignment, memory)); });
}

template <>
int CudaKernels::assign_one(c10::Device device, const Clouds& cloud, const Assignment& assignment,
                            c10::function_ref<void()> queue_more) {
  const DeviceScope scope(device);
  TORCH_CHECK(!is_capturing_a_graph(),
              "sceneops: a CUDA graph cannot capture voxelize, which waits for the size of its "
              "result; use voxelize_padded");
  const Mailbox<int> count;
  Assignment counted = assignment;
  counted.counts = count.on_device();
  assign(device, cloud, counted);
  try {
    queue_more();
  } catch (...) {
    count.wait(scope.gpu());  // The kernel must not write to the mailbox once that is reused.
    throw;
  }
  return count.wait(scope.gpu());
}

template <>
void CudaKernels::place(c10::Device device, const Matrix& source, const int64_t* places,
                        const Matrix& target) {
  const DeviceScope scope(device);
  check(cuda::launch_place(scope.gpu(), source, places, target));
}

template <>
int CudaKernels::group(c10::Device device, const GroupingJob& job) {
  const DeviceScope scope(device);
  TORCH_CHECK(!is_capturing_a_graph(),
              "sceneops: a CUDA graph cannot capture dynamic_scatter or group_points, which wait "
              "for the size of their result");
  const Gpu gpu = scope.gpu();
  const Mailbox<int> count;
  int* const on_device = count.on_device();
  with_carver([&](Carver& memory) { check(cuda::launch_group(gpu, job, memory, on_device)); });
  return count.wait(gpu);
}

template <>
void CudaKernels::reduce(c10::Device device, Scalar scalar, const ReductionStep& first) {
  const DeviceScope scope(device);
  const Gpu gpu = scope.gpu();
  for_each_step(first,
                [&](const ReductionStep& step) { check(cuda::launch_reduce(gpu, scalar, step)); });
}

template <>
void CudaKernels::max_gradient(c10::Device device, Scalar scalar, const MaxGradientJob& job) {
  const DeviceScope scope(device);
  const Buffer<int> sources(job.groups.voxels * job.feats.columns);
  check(cuda::launch_max_gradient(scope.gpu(), scalar, job, sources.get()));
}

template <>
void CudaKernels::take(c10::Device device, const Matrix& source, const int64_t* rows,
                       const Matrix& target) {
  const DeviceScope scope(device);
  check(cuda::launch_take(scope.gpu(), source, rows, target));
}

template <>
void CudaKernels::paint(c10::Device device, const Pillars& pillars, const Matrix& features,
                        const Maps& canvas) {
  const DeviceScope scope(device);
  const Buffer<int> owners(pillars.pixels());
  check(cuda::launch_paint(scope.gpu(), pillars, features, canvas, owners.get()));
}

template <>
void CudaKernels::read_canvas(c10::Device device, const Pillars& pillars, const Maps& canvas,
                              const Matrix& features) {
  const DeviceScope scope(device);
  const Buffer<int> owners(pillars.pixels());
  check(cuda::launch_read_canvas(scope.gpu(), pillars, canvas, features, owners.get()));
}

}  // namespace sceneops::voxel_ops
