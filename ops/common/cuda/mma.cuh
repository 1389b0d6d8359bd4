// ldmatrix and mma: a warp's tensor-core products of float16 or bfloat16, from sm_80 on. Code that
// uses them goes under `#if SCENEOPS_HAS_MMA`, and is launched only where compiled_architecture()
// is at least mma::kArchitecture.

#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define SCENEOPS_HAS_MMA 1
#else
#define SCENEOPS_HAS_MMA 0
#endif

namespace sceneops::mma {

constexpr int kArchitecture = 80;

#if SCENEOPS_HAS_MMA

// A lane's part of four 8x8 matrices of a half type: two elements of each.
struct Fragment {
  uint32_t pairs[4];
};

// Lane l gives the address of row l % 8 of matrix l / 8.
template <bool kTransposed>
__device__ __forceinline__ Fragment ldmatrix_x4(const void* shared_row) {
  const auto row = static_cast<uint32_t>(__cvta_generic_to_shared(shared_row));
  Fragment m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(row));
  }
  return m;
}

// c (16x8) += a (16x16) * b (16x8), in float32. With g = lane / 4 and t = lane % 4, a lane holds
// rows g and g + 8 of c at columns 2t and 2t + 1, and column g of b at rows 2t and 2t + 1 (b0) and
// eight rows further down (b1).
template <class T>
__device__ __forceinline__ void m16n8k16(float (&c)[4], const Fragment& a, uint32_t b0,
                                         uint32_t b1) {
#define SCENEOPS_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    SCENEOPS_MMA("f16");
  } else {
    SCENEOPS_MMA("bf16");
  }
#undef SCENEOPS_MMA
}

#endif

}  // namespace sceneops::mma
