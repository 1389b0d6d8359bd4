// A team of neighbouring lanes serves each point, so that a corner's row is one access of the warp.
// Every lane finds the point's cube for itself, which costs less than a barrier would.

#pragma once

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/grid/cuda/launchers.h"

namespace sceneops::grid_ops::cuda {

constexpr int kTeamThreads = 128;

template <class Job>
struct Teams {
  Job job;
  int lane_bits;

  __device__ __forceinline__ int lanes() const { return 1 << lane_bits; }
  __device__ __forceinline__ int lane() const { return threadIdx.x & (lanes() - 1); }

  template <class Use>
  __device__ __forceinline__ void for_each_point(Use use) const {
    for (int64_t point = thread_in_grid() >> lane_bits; point < job.points.count;
         point += threads_in_grid() >> lane_bits) {
      use(point);
    }
  }

  // Calls use(channel) for the first of each of the lane's runs of channels.
  template <int kWidth, class Use>
  __device__ __forceinline__ void for_each_run(Use use) const {
#pragma unroll 1
    for (int64_t channel = lane() * kWidth; channel < job.field.channels;
         channel += lanes() * kWidth) {
      use(channel);
    }
  }
};

// Launches kernel_for(T{}, width), where a lane moves `width` channels at a time: a constant, and 1
// unless all the arrays of rows are aligned.
template <class Job, class KernelFor>
cudaError_t launch_teams(const Gpu& gpu, const Job& job, std::initializer_list<const void*> arrays,
                         KernelFor kernel_for) {
  const auto launch_width = [&](auto zero, auto width) {
    int lane_bits = 0;
    while (lane_bits < 5 && 2 * width.value << lane_bits <= job.field.channels) ++lane_bits;
    return launch(kernel_for(zero, width), gpu,
                  blocks_for(job.points.count << lane_bits, kTeamThreads), kTeamThreads, 0,
                  Teams<Job>{job, lane_bits});
  };
  return dispatch_dtype(job.field.dtype, [&]<class T>(T zero) {
    constexpr int kWidth = kMaxAccessBytes / sizeof(OpMath<T>);
    return access_bytes(job.field.channels * sizeof(OpMath<T>), arrays) == kMaxAccessBytes
               ? launch_width(zero, std::integral_constant<int, kWidth>())
               : launch_width(zero, std::integral_constant<int, 1>());
  });
}

// The rows that a point reads, and their weights. It reads none unless all exist.
template <class T>
struct Corners {
  using Real = OpMath<T>;

  template <class Job>
  __device__ __forceinline__ Corners(const Job& job, const Cube<Real>& cube,
                                     const Weights<Real>& weights)
      : count(cube.is_whole ? corners_of(job.mode) : 0) {
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      rows[c] =
          static_cast<const T*>(job.field.data) + cube.row(job.points, c) * job.field.channels;
      k[c] = cube.is_whole ? weights.of(c) : 0;
    }
  }

  int count;
  const T* rows[kCorners];
  Real k[kCorners];
};

// One run of channels from each corner. All loads are in flight together.
template <class T, int kWidth>
struct CornerValues {
  using Real = OpMath<T>;

  __device__ __forceinline__ CornerValues(const Corners<T>& corners, int64_t channel) {
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      packs[c] =
          c < corners.count ? load_vector<kWidth>(corners.rows[c] + channel) : Vector<T, kWidth>{};
    }
  }

  __device__ __forceinline__ Real at(int corner, int i) const {
    return static_cast<Real>(packs[corner][i]);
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

  Vector<T, kWidth> packs[kCorners];
};

}  // namespace sceneops::grid_ops::cuda
