// The neighbour kernels' launchers. Pointers are device memory.

#pragma once

#include "ops/chamfer/cuda/forest.h"
#include "ops/common/cuda/runtime.h"

namespace sceneops::chamfer_ops::cuda {

// tiled.cu: every pair once, for both directions. For float32 and k = 1.

constexpr int kMaxTiledDims = 8;
// A block holds so many points of one side in registers.
constexpr int kTilePoints = 256;

cudaError_t launch_tiled(const Gpu& gpu, const Problem& problem, Workspace& memory);

// build.cu

template <class T>
cudaError_t build_forests(const Gpu& gpu, const Problem& problem, const Forests<T>& forests,
                          Workspace& memory);

// nearest.cu: a warp for each leaf of queries. For float32 and k = 1.

cudaError_t launch_nearest(const Gpu& gpu, const Problem& problem, const Forests<float>& forests,
                           Workspace& memory);

// knn.cu: a warp for each query, in one direction.

template <class T>
cudaError_t launch_knn_in_forest(const Gpu& gpu, const Problem& problem, const Forest<T>& targets);
cudaError_t launch_knn_over_all(const Gpu& gpu, const Problem& problem, Workspace& memory);

// backward.cu

cudaError_t launch_gradients(const Gpu& gpu, const GradientJob& job);

}  // namespace sceneops::chamfer_ops::cuda
