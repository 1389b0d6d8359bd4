#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "ops/common/cuda/gpu.h"
#include "ops/common/portable.h"

namespace sceneops {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kDefaultSharedBytes = 48 * 1024;

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

template <class Job>
cudaError_t launch(void (*kernel)(Job), const Gpu& gpu, dim3 blocks, int threads, int shared_bytes,
                   const Job& job) {
  if (shared_bytes > kDefaultSharedBytes) {
    // Always the device's limit, so that threads launching at once cannot undercut each other.
    const cudaError_t status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.shared_bytes);
    if (status != cudaSuccess) return status;
  }
  kernel<<<blocks, threads, shared_bytes, gpu.stream>>>(job);
  return cudaGetLastError();
}

// For a kernel with grid barriers, all of whose blocks must fit on the GPU at once.
template <class Job>
cudaError_t launch_cooperative(void (*kernel)(Job), const Gpu& gpu, int blocks, int threads,
                               Job job) {
  int device = 0;
  int is_supported = 0;
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess) {
    status = cudaDeviceGetAttribute(&is_supported, cudaDevAttrCooperativeLaunch, device);
  }
  if (status != cudaSuccess) return status;
  if (is_supported == 0) return cudaErrorNotSupported;  // check() explains this one.
  void* arguments[] = {&job};
  return cudaLaunchCooperativeKernel(kernel, blocks, threads, arguments, 0, gpu.stream);
}

// The architecture that the kernel was compiled for, such as 80; 0 if it cannot run here. It is
// below the GPU's own where the driver compiled older PTX.
template <class Job>
int compiled_architecture(void (*kernel)(Job)) {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess) return attributes.ptxVersion;
  cudaGetLastError();  // The next launch reports the same fault.
  return 0;
}

// Enough blocks for a grid-stride loop over `items`, `per_block` at a time.
inline unsigned blocks_for(int64_t items, int per_block) {
  return static_cast<unsigned>(lesser(ceil_div(items, per_block), int64_t{1} << 22));
}

}  // namespace sceneops
