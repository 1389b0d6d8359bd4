// Launches a kernel that takes one Params struct, and throws if the launch fails.

#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "ops/common/cuda/runtime.h"

namespace sceneops {

constexpr int kWarpSize = 32;
constexpr unsigned kFullMask = 0xffffffff;
constexpr int kDefaultSharedBytes = 48 * 1024;

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

template <class Params>
void launch(void (*kernel)(Params), const Gpu& gpu, dim3 blocks, int threads, int shared_bytes,
            const Params& params) {
  if (shared_bytes > kDefaultSharedBytes) {
    // Always the device's limit, so that threads launching at once cannot undercut each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               gpu.shared_bytes));
  }
  kernel<<<blocks, threads, shared_bytes, gpu.stream>>>(params);
  check(cudaGetLastError());
}

// For a kernel with grid barriers, all of whose blocks must fit on the GPU at once.
template <class Params>
void launch_cooperative(void (*kernel)(Params), const Gpu& gpu, int blocks, int threads,
                        Params params) {
  int device = 0;
  int is_supported = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&is_supported, cudaDevAttrCooperativeLaunch, device));
  if (is_supported == 0) check(cudaErrorNotSupported);  // check() explains this one.
  void* arguments[] = {&params};
  check(cudaLaunchCooperativeKernel(kernel, blocks, threads, arguments, 0, gpu.stream));
}

// The architecture that the kernel was compiled for, such as 80; 0 if it cannot run here. It is
// below the GPU's own where the driver compiled older PTX.
template <class Params>
int compiled_architecture(void (*kernel)(Params)) {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess) return attributes.ptxVersion;
  cudaGetLastError();  // The next launch reports the same fault.
  return 0;
}

// Enough blocks for a grid-stride loop over `items`, `per_block` at a time.
inline unsigned blocks_for(int64_t items, int per_block) {
  return static_cast<unsigned>(min(ceil_div(items, per_block), int64_t{1} << 22));
}

}  // namespace sceneops
