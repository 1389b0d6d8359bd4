// The search over all pairs, in any dimension. Compiled once for each vector width.

#pragma once

#include "ops/chamfer/distance.h"
#include "ops/common/cpu/simd_level.h"

namespace sceneops::chamfer_ops::cpu {

constexpr int kRunPoints = 32;

// A cloud in its own order.
template <class T>
struct Runs {
  int length;
  int64_t dims;
  const T* coordinates;  // (runs, dims, kRunPoints), padded with NaN.
};

// Writes (count, k) neighbours, nearest first. k is at most the cloud's length.
template <SimdLevel kLevel, class T, int kNorm>
void scan_for(const Runs<T>& targets, const T* queries, int count, int k, Neighbour<T>* found);

template <class T>
auto scan_kernel(int norm) {
  return for_simd_level([&](auto level) {
    return norm == 2 ? &scan_for<level.value, T, 2> : &scan_for<level.value, T, 1>;
  });
}

}  // namespace sceneops::chamfer_ops::cpu
