// The inner loops of the two products, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops::cpu {

// The rows that go through the taps together. Their sums and their inputs stay in the L2 cache.
constexpr int kTileRows = 256;

// The map's rows are cut into parts, each of which gives a gradient of its own.
struct GradientParts : WeightGradientParams {
  int64_t part_count;
  void* parts;  // (part_count, out_channels, taps, in_channels), all zero at first.

  SCENEOPS_INLINE int64_t first_row(int64_t part) const { return map.rows * part / part_count; }
};

template <SimdLevel kLevel, class T>
struct Products {
  static constexpr int64_t kLanes = (kLevel == SimdLevel::kAvx512 ? 64
                                     : kLevel == SimdLevel::kAvx2 ? 32
                                                                  : 16) /
                                    sizeof(T);

  // Writes one tile of the output. `packed` is the weight as (taps, vectors, in_channels, kLanes),
  // where the output channels are padded with zeros to whole vectors. `sums` has room for a tile of
  // such rows.
  static void convolve_tile(const ConvParams& params, const T* packed, int64_t tile, T* sums);

  static void add_weight_gradient(const GradientParts& params, int64_t part, int64_t tap);
};

}  // namespace sceneops::sparse_ops::cpu
