// Kernels whose threads, or whose warps, each take items of their own.

#pragma once

#include "ops/common/cuda/warp.cuh"

namespace sceneops::grid_ops::reconstruction::cuda {

constexpr int kItemThreads = 128;
constexpr int kItemWarps = kItemThreads / kWarpSize;

template <class Job>
struct Items {
  Job job;
  int64_t count;

  template <class Run>
  __device__ __forceinline__ void by_thread(const Run& run) const {
    for (int64_t item = thread_in_grid(); item < count; item += threads_in_grid()) run(item);
  }

  template <class Run>
  __device__ __forceinline__ void by_warp(const Run& run) const {
    const int64_t warps = threads_in_grid() / kWarpSize;
    for (int64_t item = thread_in_grid() / kWarpSize; item < count; item += warps) run(item);
  }
};

template <class Job>
cudaError_t launch_by_thread(void (*kernel)(Items<Job>), const Gpu& gpu, const Job& job,
                             int64_t count) {
  return launch(kernel, gpu, blocks_for(count, kItemThreads), kItemThreads, 0,
                Items<Job>{job, count});
}

template <class Job>
cudaError_t launch_by_warp(void (*kernel)(Items<Job>), const Gpu& gpu, const Job& job,
                           int64_t count) {
  return launch(kernel, gpu, blocks_for(count, kItemWarps), kItemThreads, 0,
                Items<Job>{job, count});
}

template <class Real, class Job>
__global__ void __launch_bounds__(kItemThreads) each_kernel(const Items<Job> items) {
  items.by_thread([&](int64_t item) { items.job.template run<Real>(item); });
}

template <class Job>
cudaError_t launch_each(const Gpu& gpu, const Job& job, int64_t count, bool is_double) {
  return launch_by_thread(is_double ? each_kernel<double, Job> : each_kernel<float, Job>, gpu, job,
                          count);
}

}  // namespace sceneops::grid_ops::reconstruction::cuda
