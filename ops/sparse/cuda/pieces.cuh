// What the two products share. Both see a row's neighbours, tap after tap, as one long row of
// 16-byte pieces, which is also the layout of a row of the weight. So one kernel serves any number
// of channels, and few channels waste nothing.

#pragma once

#include "ops/common/cuda/cp_async.cuh"
#include "ops/common/cuda/mma.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

using Piece = Vector<uint32_t, kPieceBytes / sizeof(uint32_t)>;

template <class T>
constexpr bool kIsHalf = sizeof(T) == 2;

template <class T>
__device__ __forceinline__ Vector<T, kPieceValues<T>> values_in(const Piece& piece) {
  return bit_cast<Vector<T, kPieceValues<T>>>(piece);
}

}  // namespace sceneops::sparse_ops
