// The inner loops, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops::cpu {

// The points that a pixel's pillar keeps.
struct Chain {
  int last;
  int points;
};

struct ChainedPillars {
  const EncodeParams& params;
  const void* net;  // A PillarNet.
  const Chain* chains;
  const int* earlier;  // For each kept point, the one before it in its pillar.
};

// Each does the points, items, voxels or pixels from `begin` up to `end`.
struct Loops {
  // Writes from cells[0] on.
  void (*locate)(const Clouds& clouds, int64_t begin, int64_t end, Cell* cells);
  void (*reduce)(const ReductionStep& step, int begin, int end);
  // The gradient starts as zeros.
  void (*max_gradient)(const MaxGradientParams& params, int begin, int end);
  void (*paint_pillars)(const ChainedPillars& pillars, int64_t begin, int64_t end);
};

template <SimdLevel kLevel, class T>
Loops loops_for();

// For float32 or float64.
inline Loops loops(int element_bytes) {
  return dispatch_float(element_bytes, []<class T>(T) {
    return for_simd_level([](auto level) { return loops_for<level.value, T>(); });
  });
}

}  // namespace sceneops::voxel_ops::cpu
