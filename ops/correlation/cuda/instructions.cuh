// The instructions that CUDA C++ has no direct spelling for.

#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/common/cuda/vector.cuh"

// From sm_80 on there are asynchronous copies, and matrix instructions for both half types.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define SCENEOPS_SM80 1
#else
#define SCENEOPS_SM80 0
#endif

namespace sceneops::correlation_ops {

constexpr int kMmaArchitecture = 80;

// The value, as one that the compiler has never seen. What follows from it is computed afresh,
// rather than held in registers, and spilled, across a loop that needs them all.
__device__ __forceinline__ int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 4, 8 or 16 bytes to shared memory. Unless `wanted`, it writes zeros and does not
// touch the source.
template <int kCount, class T>
__device__ __forceinline__ void start_copy(T* shared, const T* global, bool wanted) {
#if SCENEOPS_SM80
  constexpr int kBytes = kCount * sizeof(T);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(wanted ? kBytes : 0));
  } else {
    asm volatile(
        "cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_address(shared)),
        "l"(global), "n"(kBytes), "r"(wanted ? kBytes : 0));
  }
#else
  store_vector(shared, wanted ? load_vector<kCount>(global) : Vector<T, kCount>{});
#endif
}

// Closes the thread's current batch of copies.
__device__ __forceinline__ void commit_copies() {
#if SCENEOPS_SM80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of the thread's batches but the newest `pending`, of which it leaves two at most.
__device__ __forceinline__ void await_copies([[maybe_unused]] int pending) {
#if SCENEOPS_SM80
  if (pending == 0) {
    asm volatile("cp.async.wait_group 0;" ::: "memory");
  } else if (pending == 1) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
  } else {
    asm volatile("cp.async.wait_group 2;" ::: "memory");
  }
#endif
}

#if SCENEOPS_SM80

// Rounds two values at once; `low` goes to the low half of the word.
template <class T>
__device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

// All ones in each half of the word whose value is above zero.
template <class T>
__device__ __forceinline__ uint32_t positive_halves(uint32_t pair) {
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  return __hgt2_mask(bit_cast<Pair>(pair), bit_cast<Pair>(0U));
}

// Four 8x8 matrices of a half type, two elements of each in every lane.
struct Matrices {
  uint32_t pairs[4];
};

// Lane l gives the address of row l % 8 of matrix l / 8.
template <bool kTransposed>
__device__ __forceinline__ Matrices load_matrices(const void* shared_row) {
  Matrices m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(shared_address(shared_row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(shared_address(shared_row)));
  }
  return m;
}

// sums (16x8) += left (16x16) * right (16x8), in float32. With g = lane / 4 and t = lane % 4, a
// lane holds rows g and g + 8 of `sums` at columns 2t and 2t + 1, and column g of `right` at rows
// 2t and 2t + 1 (`right_top`) and eight further down (`right_bottom`).
template <class T>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const Matrices& left,
                                             uint32_t right_top, uint32_t right_bottom) {
#define SCENEOPS_MMA(type)                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
      : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), \
        "r"(right_top), "r"(right_bottom))
  if constexpr (std::is_same_v<T, __half>) {
    SCENEOPS_MMA("f16");
  } else {
    SCENEOPS_MMA("bf16");
  }
#undef SCENEOPS_MMA
}

#endif

}  // namespace sceneops::correlation_ops
