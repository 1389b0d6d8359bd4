// Any correlation, term by term. The inputs are channels-last, so however far apart the pixels are,
// a team of lanes reads each one's channels from consecutive addresses.

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/launchers.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreads = 128;
constexpr int kPacksPerThread = 4;

template <class Task>
struct Job : Task {
  int lanes;  // In a team: a power of two.
  int64_t teams;
};

// Calls visit(team, lane) from every thread of the block, also for teams past the last.
template <class Task, class Visit>
__device__ __forceinline__ void for_each_team(const Job<Task>& job, Visit visit) {
  const int per_block = kThreads / job.lanes;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < job.teams;
       first += int64_t{gridDim.x} * per_block) {
    visit(first + threadIdx.x / job.lanes, static_cast<int>(threadIdx.x % job.lanes));
  }
}

// The terms of one output: calls visit(y, x, shifted_y, shifted_x) for each tap of its window that
// is inside both images.
template <class Visit>
__device__ __forceinline__ void for_each_tap(const Geometry& geometry, int u, int v, int row,
                                             int column, Visit visit) {
  const Stencil& stencil = geometry.stencil;
  for (int i = 0; i < geometry.rows.taps; ++i) {
    const int y = geometry.rows.pixel(row, i);
    const int shifted_y = y + stencil.vertical.pixels(u);
    if (!is_inside(y, stencil.height) || !is_inside(shifted_y, stencil.height)) continue;
    for (int j = 0; j < geometry.columns.taps; ++j) {
      const int x = geometry.columns.pixel(column, j);
      const int shifted_x = x + stencil.horizontal.pixels(v);
      if (is_inside(x, stencil.width) && is_inside(shifted_x, stencil.width)) {
        visit(y, x, shifted_y, shifted_x);
      }
    }
  }
}

// A team computes one row of shifts at one output position.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) direct_forward(const Job<DirectForward> job) {
  const Geometry& geometry = job.geometry;
  const Stencil& stencil = geometry.stencil;
  for_each_team(job, [&](int64_t team, int lane) {
    const bool exists = team < job.teams;
    const auto u = static_cast<int>(team % stencil.vertical.count);
    const int64_t window = team / stencil.vertical.count % geometry.windows();
    const int64_t image = team / stencil.vertical.count / geometry.windows();
    const auto row = static_cast<int>(window / geometry.columns.count);
    const auto column = static_cast<int>(window % geometry.columns.count);
    const int64_t first_plane = (image * stencil.vertical.count + u) * stencil.horizontal.count;
    for (int v = 0; v < stencil.horizontal.count; ++v) {
      T sum = 0;
      if (exists) {
        for_each_tap(geometry, u, v, row, column, [&](int y, int x, int other_y, int other_x) {
          const T* first = job.input1.template at<T>(image, 0, y, x);
          const T* second = job.input2.template at<T>(image, 0, other_y, other_x);
          for (int c = lane * kWidth; c < stencil.channels; c += job.lanes * kWidth) {
            const auto a = load_vector<kWidth>(first + c);
            const auto b = load_vector<kWidth>(second + c);
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sum += a[i] * b[i];
          }
        });
      }
      for (int distance = job.lanes / 2; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(kFullMask, sum, distance);
      }
      if (exists && lane == 0) {
        static_cast<T*>(job.output)[(first_plane + v) * geometry.windows() + window] = sum;
      }
    }
  });
}

// The terms of one pixel of a gradient: calls visit(weight, y, x) for each pixel of the other input
// that it was multiplied with.
template <class T, class Visit>
__device__ __forceinline__ void for_each_partner(const Geometry& geometry, const T* grad_image,
                                                 int side, int y, int x, Visit visit) {
  const Stencil& stencil = geometry.stencil;
  if (side == 0 && !(geometry.rows.reach(y) && geometry.columns.reach(x))) return;
  const int direction = side == 0 ? 1 : -1;
  for (int u = 0; u < stencil.vertical.count; ++u) {
    const int other_y = y + direction * stencil.vertical.pixels(u);
    if (!is_inside(other_y, stencil.height) || (side == 1 && !geometry.rows.reach(other_y)))
      continue;
    for (int v = 0; v < stencil.horizontal.count; ++v) {
      const int other_x = x + direction * stencil.horizontal.pixels(v);
      if (!is_inside(other_x, stencil.width)) continue;
      const T* plane =
          grad_image + (int64_t{u} * stencil.horizontal.count + v) * geometry.windows();
      T weight = 0;
      bool is_term = false;
      geometry.for_each_window_on(side == 0 ? y : other_y, side == 0 ? x : other_x,
                                  [&](int64_t offset) {
                                    weight += plane[offset];
                                    is_term = true;
                                  });
      if (is_term) visit(weight, other_y, other_x);
    }
  }
}

// A team computes all channels of one pixel of the gradient.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) direct_backward(const Job<DirectBackward> job) {
  const Geometry& geometry = job.geometry;
  const Stencil& stencil = geometry.stencil;
  for_each_team(job, [&](int64_t team, int lane) {
    if (team >= job.teams) return;
    const auto x = static_cast<int>(team % stencil.width);
    const auto y = static_cast<int>(team / stencil.width % stencil.height);
    const int64_t image = team / stencil.width / stencil.height;
    const T* grad = static_cast<const T*>(job.grad) + image * stencil.shifts() * geometry.windows();
    const int stride = job.lanes * kWidth;
    for (int first = lane * kWidth; first < stencil.channels; first += kPacksPerThread * stride) {
      Vector<T, kWidth> sums[kPacksPerThread] = {};
      for_each_partner(geometry, grad, job.side, y, x, [&](T weight, int other_y, int other_x) {
        const T* other = job.other_input.template at<T>(image, first, other_y, other_x);
#pragma unroll
        for (int k = 0; k < kPacksPerThread; ++k) {
          if (first + k * stride >= stencil.channels) break;
          const auto values = load_vector<kWidth>(other + k * stride);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) sums[k][i] += weight * values[i];
        }
      });
#pragma unroll
      for (int k = 0; k < kPacksPerThread; ++k) {
        const int channel = first + k * stride;
        if (channel < stencil.channels) {
          store_vector(job.gradient.template at<T>(image, channel, y, x), sums[k]);
        }
      }
    }
  });
}

template <class T>
constexpr int kFullWidth = kMaxAccessBytes / sizeof(T);

template <class T, class Task>
cudaError_t launch_teams(void (*packed)(Job<Task>), void (*plain)(Job<Task>), const Task& task,
                         const Accessor& first, const Accessor& second, int64_t teams,
                         const Gpu& gpu) {
  const int channels = task.geometry.stencil.channels;
  const auto has_packs = [&](const Accessor& maps) {
    return access_width<T>(maps, &Accessor::channel_stride, channels, kFullWidth<T>) ==
           kFullWidth<T>;
  };
  const bool use_packs = has_packs(first) && has_packs(second);
  const int packs = use_packs ? channels / kFullWidth<T> : channels;
  // Small teams share the index arithmetic best, but a small job needs the threads more.
  const int64_t full_gpu = int64_t{gpu.multiprocessors} * 1024;
  int lanes = 1;
  while (lanes < min(packs, kWarpSize) &&
         (lanes * kPacksPerThread < packs || teams * lanes < full_gpu)) {
    lanes *= 2;
  }
  return launch(use_packs ? packed : plain, gpu, blocks_for(teams, kThreads / lanes), kThreads, 0,
                Job<Task>{task, lanes, teams});
}

}  // namespace

cudaError_t launch_direct_forward(const DirectForward& task, const Gpu& gpu) {
  const Stencil& stencil = task.geometry.stencil;
  const int64_t teams = stencil.images * task.geometry.windows() * stencil.vertical.count;
  return dispatch_opmath(task.dtype, [&]<class T>(T) {
    return launch_teams<T>(direct_forward<T, kFullWidth<T>>, direct_forward<T, 1>, task,
                           task.input1, task.input2, teams, gpu);
  });
}

cudaError_t launch_direct_backward(const DirectBackward& task, const Gpu& gpu) {
  const Stencil& stencil = task.geometry.stencil;
  return dispatch_opmath(task.dtype, [&]<class T>(T) {
    return launch_teams<T>(direct_backward<T, kFullWidth<T>>, direct_backward<T, 1>, task,
                           task.other_input, task.gradient, stencil.images * stencil.pixels(), gpu);
  });
}

}  // namespace sceneops::correlation_ops
