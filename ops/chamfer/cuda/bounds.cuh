// Boxes around what the lanes of a warp hold.

#pragma once

#include "ops/chamfer/cuda/forest.h"
#include "ops/common/cuda/warp.cuh"

namespace sceneops::chamfer_ops::cuda {

template <class T>
__device__ __forceinline__ Node<T> empty_node() {
  return {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}, kNoPoint};
}

template <class T>
__device__ __forceinline__ Node<T> node_of(const T (&point)[kTreeDims], int index) {
  Node<T> node = empty_node<T>();
  node.least_index = index;
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    if (point[axis] == point[axis]) node.low[axis] = node.high[axis] = point[axis];
  }
  return node;
}

template <class T>
__device__ __forceinline__ Node<T> bounds_of_warp(Node<T> node) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
#pragma unroll
    for (int axis = 0; axis < kTreeDims; ++axis) {
      node.low[axis] = min(node.low[axis], shuffle(node.low[axis], lane_index() ^ step));
      node.high[axis] = max(node.high[axis], shuffle(node.high[axis], lane_index() ^ step));
    }
  }
  node.least_index = static_cast<int>(warp_min(node.least_index));
  return node;
}

}  // namespace sceneops::chamfer_ops::cuda
