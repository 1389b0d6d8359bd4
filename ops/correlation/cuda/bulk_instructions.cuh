// The copy engine of sm_90 and later. On earlier GPUs these do nothing, and no kernel that uses
// them is launched.

#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "ops/common/cuda/driver.h"
#include "ops/correlation/cuda/instructions.cuh"

// Lets a kernel hand the engine the address of one of its parameters.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define SCENEOPS_GRID_CONSTANT __grid_constant__
#else
#define SCENEOPS_GRID_CONSTANT
#endif

// On sm_120, a copy to `shared::cluster` compiles to a call into the driver, which reserves memory
// for its stack. Toolkits before 12.8 know no other destination.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define SCENEOPS_BULK_DESTINATION "shared::cta"
#else
#define SCENEOPS_BULK_DESTINATION "shared::cluster"
#endif

namespace sceneops::correlation_ops {

constexpr int kBulkArchitecture = 90;

// Describes a 4-D tensor and a box of it, innermost axis first. Returns whether the driver agreed.
inline bool describe_float_tensor(CUtensorMap& map, void* data, const cuuint64_t* extents,
                                  const cuuint64_t* outer_strides, const cuuint32_t* box,
                                  const cuuint32_t* steps) {
  static const auto encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", 12000);
  return encode != nullptr && encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 4, data, extents,
                                     outer_strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

// Lives in shared memory, and counts the bytes of one round of copies after another.
class CopyBarrier {
 public:
  // By one thread, and followed by a block-wide barrier before any other waits.
  __device__ __forceinline__ void initialise() {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&state_))
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  // Begins a round; by the thread that then starts its copies.
  __device__ __forceinline__ void expect([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&state_)),
        "r"(bytes)
        : "memory");
#endif
  }

  // Rounds count from zero.
  __device__ __forceinline__ void await([[maybe_unused]] int round) {
#if __CUDA_ARCH__ >= 900
    for (uint32_t is_complete = 0; is_complete == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, "
          "0, p; }"
          : "=r"(is_complete)
          : "r"(shared_address(&state_)), "r"(round & 1)
          : "memory");
    }
#endif
  }

 private:
  uint64_t state_;
};

__device__ __forceinline__ void start_bulk_copy([[maybe_unused]] float* shared,
                                                [[maybe_unused]] const CUtensorMap& map,
                                                [[maybe_unused]] int x, [[maybe_unused]] int y,
                                                [[maybe_unused]] int channel,
                                                [[maybe_unused]] int image,
                                                [[maybe_unused]] CopyBarrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.tensor.4d." SCENEOPS_BULK_DESTINATION
               ".global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(shared)),
               "l"(&map), "r"(x), "r"(y), "r"(channel), "r"(image), "r"(shared_address(&barrier))
               : "memory");
#endif
}

}  // namespace sceneops::correlation_ops
