// cp.async: a thread's asynchronous copies from global to shared memory. Before sm_80 they are
// ordinary loads and stores, so a kernel that uses them runs on every GPU.

#pragma once

#include <cstdint>

#include "ops/common/cuda/vector.cuh"

namespace sceneops::cp_async {

// Starts a copy of 4, 8 or 16 bytes. If `predicate` is false, it writes zeros and does not touch
// the source.
template <int kCount, class T>
__device__ __forceinline__ void copy(T* shared, const T* global, bool predicate) {
#if __CUDA_ARCH__ >= 800
  constexpr int kBytes = kCount * sizeof(T);
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
                 "r"(predicate ? kBytes : 0));
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(target),
                 "l"(global), "n"(kBytes), "r"(predicate ? kBytes : 0));
  }
#else
  store_vector(shared, predicate ? load_vector<kCount>(global) : Vector<T, kCount>{});
#endif
}

// Makes a group of the copies that this thread has started since the last one.
__device__ __forceinline__ void commit_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the newest kPending.
template <int kPending>
__device__ __forceinline__ void wait_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace sceneops::cp_async
