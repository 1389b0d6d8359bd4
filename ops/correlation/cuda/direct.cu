// Any correlation, term by term. The inputs are NHWC, so however far apart the pixels are, a
// subwarp of up to 32 lanes reads each one's channels with coalesced loads.

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreads = 128;
constexpr int kVectorsPerThread = 4;

template <class Base>
struct SubwarpParams : Base {
  int lanes;  // In a subwarp: a power of two.
  int64_t subwarps;
};

// Calls visit(subwarp, lane) from every thread of the block, also for subwarps past the last.
template <class Base, class Visit>
__device__ __forceinline__ void for_each_subwarp(const SubwarpParams<Base>& params, Visit visit) {
  const int per_block = kThreads / params.lanes;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < params.subwarps;
       first += int64_t{gridDim.x} * per_block) {
    visit(first + threadIdx.x / params.lanes, static_cast<int>(threadIdx.x % params.lanes));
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

// A subwarp computes one row of shifts at one output position.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads)
    direct_forward_kernel(const SubwarpParams<DirectForwardParams> params) {
  const Geometry& geometry = params.geometry;
  const Stencil& stencil = geometry.stencil;
  for_each_subwarp(params, [&](int64_t subwarp, int lane) {
    const bool exists = subwarp < params.subwarps;
    const auto u = static_cast<int>(subwarp % stencil.vertical.count);
    const int64_t window = subwarp / stencil.vertical.count % geometry.windows();
    const int64_t image = subwarp / stencil.vertical.count / geometry.windows();
    const auto row = static_cast<int>(window / geometry.columns.count);
    const auto column = static_cast<int>(window % geometry.columns.count);
    const int64_t first_plane = (image * stencil.vertical.count + u) * stencil.horizontal.count;
    for (int v = 0; v < stencil.horizontal.count; ++v) {
      T sum = 0;
      if (exists) {
        for_each_tap(geometry, u, v, row, column, [&](int y, int x, int other_y, int other_x) {
          const T* first = params.input1.template at<T>(image, 0, y, x);
          const T* second = params.input2.template at<T>(image, 0, other_y, other_x);
          for (int c = lane * kWidth; c < stencil.channels; c += params.lanes * kWidth) {
            const auto a = load_vector<kWidth>(first + c);
            const auto b = load_vector<kWidth>(second + c);
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sum += a[i] * b[i];
          }
        });
      }
      for (int distance = params.lanes / 2; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(kFullMask, sum, distance);
      }
      if (exists && lane == 0) {
        static_cast<T*>(params.output)[(first_plane + v) * geometry.windows() + window] = sum;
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

// A subwarp computes all channels of one pixel of the gradient.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads)
    direct_backward_kernel(const SubwarpParams<DirectBackwardParams> params) {
  const Geometry& geometry = params.geometry;
  const Stencil& stencil = geometry.stencil;
  for_each_subwarp(params, [&](int64_t subwarp, int lane) {
    if (subwarp >= params.subwarps) return;
    const auto x = static_cast<int>(subwarp % stencil.width);
    const auto y = static_cast<int>(subwarp / stencil.width % stencil.height);
    const int64_t image = subwarp / stencil.width / stencil.height;
    const T* grad =
        static_cast<const T*>(params.grad) + image * stencil.shifts() * geometry.windows();
    const int stride = params.lanes * kWidth;
    for (int first = lane * kWidth; first < stencil.channels; first += kVectorsPerThread * stride) {
      Vector<T, kWidth> sums[kVectorsPerThread] = {};
      for_each_partner(geometry, grad, params.side, y, x, [&](T weight, int other_y, int other_x) {
        const T* other = params.other_input.template at<T>(image, first, other_y, other_x);
#pragma unroll
        for (int k = 0; k < kVectorsPerThread; ++k) {
          if (first + k * stride >= stencil.channels) break;
          const auto values = load_vector<kWidth>(other + k * stride);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) sums[k][i] += weight * values[i];
        }
      });
#pragma unroll
      for (int k = 0; k < kVectorsPerThread; ++k) {
        const int channel = first + k * stride;
        if (channel < stencil.channels) {
          store_vector(params.gradient.template at<T>(image, channel, y, x), sums[k]);
        }
      }
    }
  });
}

template <class T, class Base>
void launch_subwarps(const Gpu& gpu, void (*vectorised)(SubwarpParams<Base>),
                     void (*scalar)(SubwarpParams<Base>), const Base& params, const Accessor& first,
                     const Accessor& second, int64_t subwarps) {
  const int channels = params.geometry.stencil.channels;
  const auto has_vectors = [&](const Accessor& tensor) {
    return access_width<T>(tensor, &Accessor::channel_stride, channels, kPieceValues<T>) ==
           kPieceValues<T>;
  };
  const bool use_vectors = has_vectors(first) && has_vectors(second);
  const int vectors = use_vectors ? channels / kPieceValues<T> : channels;
  // Few lanes repeat the least index arithmetic, but a small call needs more to fill the GPU.
  const int64_t full_gpu = int64_t{gpu.multiprocessors} * 1024;
  int lanes = 1;
  while (lanes < min(vectors, kWarpSize) &&
         (lanes * kVectorsPerThread < vectors || subwarps * lanes < full_gpu)) {
    lanes *= 2;
  }
  launch(use_vectors ? vectorised : scalar, gpu, blocks_for(subwarps, kThreads / lanes), kThreads,
         0, SubwarpParams<Base>{params, lanes, subwarps});
}

}  // namespace

void direct_forward(const Gpu& gpu, const DirectForwardParams& params) {
  const Stencil& stencil = params.geometry.stencil;
  const int64_t subwarps = stencil.images * params.geometry.windows() * stencil.vertical.count;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    launch_subwarps<T>(gpu, direct_forward_kernel<T, kPieceValues<T>>, direct_forward_kernel<T, 1>,
                       params, params.input1, params.input2, subwarps);
  });
}

void direct_backward(const Gpu& gpu, const DirectBackwardParams& params) {
  const Stencil& stencil = params.geometry.stencil;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    launch_subwarps<T>(gpu, direct_backward_kernel<T, kPieceValues<T>>,
                       direct_backward_kernel<T, 1>, params, params.other_input, params.gradient,
                       stencil.images * stencil.pixels());
  });
}

}  // namespace sceneops::correlation_ops
