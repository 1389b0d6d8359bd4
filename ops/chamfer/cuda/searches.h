// The GPU's four searches, among which find_neighbours.cu chooses.

#pragma once

#include "ops/chamfer/kernels.h"

namespace sceneops::chamfer_ops::cuda {

constexpr int kMaxTiledDims = 8;

// For float32 and k = 1.
void nearest_by_tiles(const Gpu& gpu, const SearchParams& search);
void nearest_by_bvh(const Gpu& gpu, const SearchParams& search);

// For any type and k.
void knn_by_brute_force(const Gpu& gpu, const SearchParams& search);
void knn_by_bvh(const Gpu& gpu, const SearchParams& search);

}  // namespace sceneops::chamfer_ops::cuda
