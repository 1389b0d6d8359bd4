// A team of neighbouring lanes serves each point, so that a corner's row is one access of the warp.
// Every lane finds the point's cube for itself, which costs less than a barrier would.

#pragma once

#include <cstdlib>

#include "ops/common/cuda/rows.cuh"
#include "ops/common/cuda/scalar.cuh"
#include "ops/grid/cuda/launchers.h"

namespace sceneops::grid_ops::cuda {

constexpr int kTeamThreads = 128;
inline int knob(const char* name, int value) {
  return getenv(name) ? atoi(getenv(name)) : value;
}

template <class Job>
struct Teams {
  Job job;
  const int* order;
  int lane_bits;

  __device__ __forceinline__ int lanes() const { return 1 << lane_bits; }
  __device__ __forceinline__ int lane() const { return threadIdx.x & (lanes() - 1); }

  template <class Use>
  __device__ __forceinline__ void for_each_point(Use use) const {
    for (int64_t turn = thread_in_grid() >> lane_bits; turn < job.points.count;
         turn += threads_in_grid() >> lane_bits) {
      use(order ? order[turn] : turn);
    }
  }
};

// Launches kernel_for(T{}, width), where a lane moves `width` channels at a time: a constant, and 1
// unless all the arrays of rows are aligned.
template <class Job, class KernelFor>
cudaError_t launch_teams(const Gpu& gpu, const Job& job, const int* order,
                         std::initializer_list<const void*> arrays, KernelFor kernel_for) {
  const auto launch_width = [&](auto zero, auto width) {
    int lane_bits = 0;
    while (lane_bits < 5 && 2 * width.value << lane_bits <= job.field.channels) ++lane_bits;
    return launch(kernel_for(zero, width), gpu,
                  blocks_for(job.points.count << lane_bits, kTeamThreads), kTeamThreads, 0,
                  Teams<Job>{job, order, lane_bits});
  };
  return with_type(job.field.scalar, [&]<class T>(T zero) {
    constexpr int kWidth = kMaxAccessBytes / sizeof(Wide<T>);
    return access_bytes(job.field.channels * sizeof(Wide<T>), arrays) == kMaxAccessBytes
               ? launch_width(zero, std::integral_constant<int, kWidth>())
               : launch_width(zero, std::integral_constant<int, 1>());
  });
}

// One run of channels from each corner. All loads are in flight together.
template <class T, int kWidth>
struct CornerValues {
  using Real = Wide<T>;

  __device__ __forceinline__ CornerValues(const T* field, const int64_t (&offsets)[kCorners],
                                          int corners) {
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      packs[c] = c < corners ? load_pack<kWidth>(field + offsets[c]) : Pack<T, kWidth>{};
    }
  }

  __device__ __forceinline__ Real at(int corner, int i) const {
    return static_cast<Real>(packs[corner][i]);
  }

  template <class Result>
  __device__ __forceinline__ Pack<Result, kWidth> blend(const Real (&k)[kCorners]) const {
    Pack<Result, kWidth> sums;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Real sum = k[0] * at(0, i);
#pragma unroll
      for (int c = 1; c < kCorners; ++c) sum += k[c] * at(c, i);
      sums[i] = static_cast<Result>(sum);
    }
    return sums;
  }

  Pack<T, kWidth> packs[kCorners];
};

}  // namespace sceneops::grid_ops::cuda
