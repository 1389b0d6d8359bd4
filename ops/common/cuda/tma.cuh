// TMA, the Tensor Memory Accelerator of sm_90 and later: one thread starts the copy of a box of a
// tensor to shared memory, and an mbarrier counts the bytes as they arrive. For earlier GPUs the
// device functions are empty, so launch only where compiled_architecture() is at least
// tma::kArchitecture.

#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#if __CUDA_ARCH__ >= 900
#include <cuda/ptx>
#endif

#include "ops/common/cuda/driver.h"

// For a kernel parameter that holds a tensor map, which TMA reads in place.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define SCENEOPS_GRID_CONSTANT __grid_constant__
#else
#define SCENEOPS_GRID_CONSTANT
#endif

// On sm_120, a copy to `shared::cluster` compiles to a call into the driver, which reserves memory
// for its stack. Toolkits before 12.8, and their cuda::ptx, know no other destination.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define SCENEOPS_TMA_DESTINATION "shared::cta"
#else
#define SCENEOPS_TMA_DESTINATION "shared::cluster"
#endif

namespace sceneops::tma {

constexpr int kArchitecture = 90;

// Describes a tensor and the box that one load copies, innermost axis first. That axis is
// contiguous, so it has no entry in `byte_strides`. Returns whether the driver accepts them.
template <int kRank>
bool encode_tensor_map(CUtensorMap& map, CUtensorMapDataType type, void* data,
                       const cuuint64_t (&sizes)[kRank],
                       const cuuint64_t (&byte_strides)[kRank - 1], const cuuint32_t (&box)[kRank],
                       const cuuint32_t (&element_strides)[kRank]) {
  static const auto encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", 12000);
  return encode != nullptr && encode(&map, type, kRank, data, sizes, byte_strides, box,
                                     element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

// An mbarrier in shared memory. A phase ends when one thread has arrived, and its bytes have too.
class Mbarrier {
 public:
  // By one thread. Others may wait on it only after a __syncthreads().
  __device__ __forceinline__ void init() {
#if __CUDA_ARCH__ >= 900
    ::cuda::ptx::mbarrier_init(&state_, 1);
    ::cuda::ptx::fence_proxy_async(::cuda::ptx::space_shared);
#endif
  }

  // By the thread that then starts this phase's loads.
  __device__ __forceinline__ void arrive_expect_tx([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    namespace ptx = ::cuda::ptx;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state_,
                                   bytes);
#endif
  }

  // Phases count from zero.
  __device__ __forceinline__ void wait([[maybe_unused]] int phase) {
#if __CUDA_ARCH__ >= 900
    while (!::cuda::ptx::mbarrier_try_wait_parity(&state_, phase & 1)) continue;
#endif
  }

  __device__ __forceinline__ uint32_t address() const {
    return static_cast<uint32_t>(__cvta_generic_to_shared(&state_));
  }

 private:
  uint64_t state_;
};

// Starts the copy of the box whose first element is at `at`, with zeros for what lies outside the
// tensor. `shared` is aligned to 128 bytes.
__device__ __forceinline__ void load_4d([[maybe_unused]] void* shared,
                                        [[maybe_unused]] const CUtensorMap& map,
                                        [[maybe_unused]] const int (&at)[4],
                                        [[maybe_unused]] Mbarrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.tensor.4d." SCENEOPS_TMA_DESTINATION
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))), "l"(&map),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier.address())
               : "memory");
#endif
}

}  // namespace sceneops::tma
