// What only the driver API offers.

#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace sceneops {

// A driver function as it was in that CUDA version, or null if the driver lacks it. It is looked up
// at run time, so that the library loads on machines with no driver.
template <class Function>
Function* driver_function(const char* name, unsigned version) {
  void* function = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault) !=
      cudaSuccess) {
    cudaGetLastError();
  }
  return reinterpret_cast<Function*>(function);
}

// The multiprocessors that a stream's kernels run on. A green context has only some of the
// device's, and a cooperative grid must fit those.
inline int multiprocessors_of(cudaStream_t stream, int on_device) {
  // Asked at each call: the default stream follows the thread's context, and handles are reused.
  static const auto get_contexts =
      driver_function<decltype(cuStreamGetCtx_v2)>("cuStreamGetCtx", 12050);
  CUcontext primary = nullptr;
  CUgreenCtx green = nullptr;
  if (get_contexts == nullptr || get_contexts(stream, &primary, &green) != CUDA_SUCCESS ||
      green == nullptr) {
    return on_device;
  }
  static const auto get_resource =
      driver_function<decltype(cuGreenCtxGetDevResource)>("cuGreenCtxGetDevResource", 12040);
  CUdevResource resource{};
  const bool is_known = get_resource != nullptr &&
                        get_resource(green, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return is_known ? static_cast<int>(resource.sm.smCount) : on_device;
}

}  // namespace sceneops
