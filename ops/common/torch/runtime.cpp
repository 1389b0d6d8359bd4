// What kernels need from torch, behind headers that do not include it: the thread pool, the vector
// width, the allocators and the error checks.

#include <ATen/Parallel.h>
#include <ATen/Version.h>

#include <string>

#include "ops/common/cpu/parallel.h"
#include "ops/common/cpu/simd_level.h"
#include "ops/common/torch/launch.h"

#ifdef SCENEOPS_WITH_CUDA
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "ops/common/cuda/driver.h"
#include "ops/common/cuda/no_code_message.h"
#include "ops/common/cuda/runtime.h"
#endif

namespace sceneops {

int thread_count() {
  return at::get_num_threads();
}

bool in_parallel_region() {
  return at::in_parallel_region();
}

void parallel_for_erased(int64_t count, int64_t grain,
                         const std::function<void(int64_t, int64_t)>& run) {
  at::parallel_for(0, count, grain, run);
}

SimdLevel simd_level() {
  static const SimdLevel level = [] {
    const std::string name = at::get_cpu_capability();
    if (name == "AVX512") return SimdLevel::kAvx512;
    return name == "AVX2" ? SimdLevel::kAvx2 : SimdLevel::kBaseline;
  }();
  return level;
}

bool may_synchronize([[maybe_unused]] c10::Device device) {
#ifdef SCENEOPS_WITH_CUDA
  if (device.is_cuda()) {
    const GpuScope scope(device);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None;
  }
#endif
  return true;
}

#ifdef SCENEOPS_WITH_CUDA

namespace {

Allocation take_ownership(c10::DataPtr memory) {
  return {memory.get(), memory.move_context()};
}

}  // namespace

Gpu GpuScope::gpu() const {
  const c10::DeviceIndex index = guard_.current_device().index();
  const cudaDeviceProp& properties = *at::cuda::getDeviceProperties(index);
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(index);
  return {stream, multiprocessors_of(stream, properties.multiProcessorCount),
          static_cast<int>(properties.sharedMemPerBlockOptin)};
}

void check(cudaError_t status) {
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();  // Or torch's next launch would report it again.
    const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
    TORCH_CHECK(false, no_code_message(gpu.name, gpu.major, gpu.minor, SCENEOPS_ARCHITECTURES));
  }
  if (status == cudaErrorNotSupported) {
    const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
    TORCH_CHECK(gpu.cooperativeLaunch != 0,
                no_cooperative_launch_message(gpu.name, gpu.major, gpu.minor));
  }
  C10_CUDA_CHECK(status);
}

Allocation allocate_on_gpu(size_t bytes) {
  return take_ownership(c10::cuda::CUDACachingAllocator::get()->allocate(bytes));
}

Allocation allocate_pinned(size_t bytes) {
  return take_ownership(at::getHostAllocator(c10::kCUDA)->allocate(bytes));
}

void synchronize(const Gpu& gpu) {
  c10::cuda::stream_synchronize(gpu.stream);
}

bool reports_synchronization() {
  return c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_DISABLED;
}

#endif

}  // namespace sceneops
