// A group of neighbouring lanes serves each point and splits its channels, so that loading a
// corner's row is coalesced. Every lane finds the point's cube for itself, which costs less than a
// barrier.

#pragma once

#include "ops/common/cuda/vector.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/grid/kernels.h"

namespace sceneops::grid_ops {

constexpr int kThreads = 128;

template <class Params>
struct LaneGroups {
  Params params;
  int lane_bits;  // log2 of the lanes in a group.

  __device__ __forceinline__ int lanes() const { return 1 << lane_bits; }
  __device__ __forceinline__ int lane() const { return threadIdx.x & (lanes() - 1); }

  template <class Use>
  __device__ __forceinline__ void for_each_point(Use use) const {
    for (int64_t point = thread_in_grid() >> lane_bits; point < params.points.count;
         point += threads_in_grid() >> lane_bits) {
      use(point);
    }
  }

  // Calls use(channel) with the first channel of each of this lane's vectors.
  template <int kWidth, class Use>
  __device__ __forceinline__ void for_each_vector(Use use) const {
#pragma unroll 1
    for (int64_t channel = lane() * kWidth; channel < params.field.channels;
         channel += lanes() * kWidth) {
      use(channel);
    }
  }
};

// Launches kernel_for(T{}, width). The constant `width` is the channels in a vector: 1 unless the
// rows of all `arrays` are aligned.
template <class Params, class KernelFor>
void launch_lane_groups(const Gpu& gpu, const Params& params,
                        std::initializer_list<const void*> arrays, KernelFor kernel_for) {
  const auto launch_width = [&](auto zero, auto width) {
    int lane_bits = 0;
    while (lane_bits < 5 && 2 * width.value << lane_bits <= params.field.channels) ++lane_bits;
    launch(kernel_for(zero, width), gpu, blocks_for(params.points.count << lane_bits, kThreads),
           kThreads, 0, LaneGroups<Params>{params, lane_bits});
  };
  dispatch_dtype(params.field.dtype, [&]<class T>(T zero) {
    constexpr int kWidth = kPieceValues<OpMath<T>>;
    access_bytes(params.field.channels * sizeof(OpMath<T>), arrays) == kPieceBytes
        ? launch_width(zero, std::integral_constant<int, kWidth>())
        : launch_width(zero, std::integral_constant<int, 1>());
  });
}

// The rows that a point reads, and their weights. It reads none unless all exist.
template <class T>
struct Corners {
  using Real = OpMath<T>;

  template <class Params>
  __device__ __forceinline__ Corners(const Params& params, const Cube<Real>& cube,
                                     const Weights<Real>& weights)
      : count(cube.is_complete ? corners_of(params.mode) : 0) {
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      rows[c] = static_cast<const T*>(params.field.data) +
                cube.row(params.points, c) * params.field.channels;
      k[c] = cube.is_complete ? weights.of(c) : 0;
    }
  }

  int count;
  const T* rows[kCorners];
  Real k[kCorners];
};

// One vector of channels from each corner. All loads are in flight together.
template <class T, int kWidth>
struct CornerValues {
  using Real = OpMath<T>;

  __device__ __forceinline__ CornerValues(const Corners<T>& corners, int64_t channel) {
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      vectors[c] =
          c < corners.count ? load_vector<kWidth>(corners.rows[c] + channel) : Vector<T, kWidth>{};
    }
  }

  __device__ __forceinline__ Real at(int corner, int i) const {
    return static_cast<Real>(vectors[corner][i]);
  }

  template <class Result>
  __device__ __forceinline__ Vector<Result, kWidth> blend(const Real (&k)[kCorners]) const {
    Vector<Result, kWidth> sums;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Real sum = k[0] * at(0, i);
#pragma unroll
      for (int c = 1; c < kCorners; ++c) sum += k[c] * at(c, i);
      sums[i] = static_cast<Result>(sum);
    }
    return sums;
  }

  __device__ __forceinline__ Vector<Real, kWidth> slopes(const Weights<Real>& weights,
                                                         int axis) const {
    Vector<Real, kWidth> slopes;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Real values[kCorners];
#pragma unroll
      for (int c = 0; c < kCorners; ++c) values[c] = at(c, i);
      slopes[i] = weights.derivative(axis, values);
    }
    return slopes;
  }

  Vector<T, kWidth> vectors[kCorners];
};

}  // namespace sceneops::grid_ops
