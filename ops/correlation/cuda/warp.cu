// The warp and its gradients. A pixel's channels are divided among a few threads: neighbouring
// lanes for channels-last tensors, which then move 16 bytes at a time, and different warps for
// planar ones.

#include <initializer_list>

#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/launchers.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreads = 256;

struct Job : WarpTask {
  Accessor values;  // The output, or its gradient.
  Accessor grad_input;
  Accessor grad_flow;
  int64_t* pixel_cells = nullptr;
  const int64_t* sorted_pixels = nullptr;
  const int64_t* cell_starts = nullptr;
  int64_t pixel_count = 0;
  int slice_bits = 0;  // A pixel has 2^slice_bits threads.
  bool slices_are_lanes = false;

  SCENEOPS_INLINE int slices() const { return 1 << slice_bits; }
  SCENEOPS_INLINE int pixels_per_block() const { return kThreads >> slice_bits; }
};

struct Pixel {
  int64_t index;
  int image;
  int y;
  int x;
};

__device__ __forceinline__ Pixel pixel_at(const Job& job, int64_t index) {
  const int64_t row = index / job.sizes.width;
  const int64_t image = row / job.sizes.height;
  return {index, static_cast<int>(image), static_cast<int>(row - image * job.sizes.height),
          static_cast<int>(index - row * job.sizes.width)};
}

// Calls visit(pixel, slice) from every thread of the block, also for pixels past the last.
template <class Visit>
__device__ __forceinline__ void for_each_pixel(const Job& job, Visit visit) {
  const int per_block = job.pixels_per_block();
  const int thread = threadIdx.x;
  const int local = job.slices_are_lanes ? thread >> job.slice_bits : thread & (per_block - 1);
  const int slice = job.slices_are_lanes ? thread & (job.slices() - 1) : thread / per_block;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < job.pixel_count;
       first += int64_t{gridDim.x} * per_block) {
    visit(pixel_at(job, first + local), slice);
  }
}

template <class T>
__device__ __forceinline__ Sample<OpMath<T>> sample_of(const Job& job, const Pixel& pixel) {
  const auto flow = [&](int axis) {
    return job.flow_dtype == job.dtype
               ? static_cast<OpMath<T>>(*job.flow.at<T>(pixel.image, axis, pixel.y, pixel.x))
               : *job.flow.at<OpMath<T>>(pixel.image, axis, pixel.y, pixel.x);
  };
  return locate_sample<OpMath<T>>(pixel.y, pixel.x, flow(1), flow(0), job.sizes.height,
                                  job.sizes.width, job.options.flow_scale,
                                  job.options.mask_threshold);
}

// Steps through a thread's channels of one pixel, or of a sample's four.
template <class T, int kPlaces>
class ChannelWalk {
 public:
  __device__ __forceinline__ ChannelWalk(const Accessor& maps, int image, int y, int x,
                                         int first_channel, int channel_step)
      : step_bytes_(maps.channel_stride * channel_step * int{sizeof(T)}) {
    T* const first = maps.at<T>(image, first_channel, y, x);
#pragma unroll
    for (int k = 0; k < kPlaces; ++k) {
      places_[k] = first + k / 2 * maps.row_stride + k % 2 * maps.column_stride;
    }
  }

  __device__ __forceinline__ T* operator[](int place) const {
    return places_[place];
  }

  __device__ __forceinline__ void advance() {
#pragma unroll
    for (T*& place : places_) place = advanced(place, step_bytes_);
  }

 private:
  T* places_[kPlaces];
  int64_t step_bytes_;
};

template <int kWidth, class T>
__device__ __forceinline__ Vector<OpMath<T>, kWidth> load_wide(const T* source,
                                                               bool wanted = true) {
  const Vector<T, kWidth> pack = wanted ? load_vector<kWidth>(source) : Vector<T, kWidth>{};
  Vector<OpMath<T>, kWidth> wide;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) wide[i] = static_cast<OpMath<T>>(pack[i]);
  return wide;
}

template <class T, int kWidth>
__device__ __forceinline__ void store_narrow(T* target, const Vector<OpMath<T>, kWidth>& wide) {
  Vector<T, kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack[i] = static_cast<T>(wide[i]);
  store_vector(target, pack);
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_forward(const Job job) {
  for_each_pixel(job, [&](const Pixel& pixel, int slice) {
    if (pixel.index >= job.pixel_count) return;
    const auto sample = sample_of<T>(job, pixel);
    const int step = job.slices() * kWidth;
    ChannelWalk<T, 4> input(job.input, pixel.image, sample.y, sample.x, slice * kWidth, step);
    ChannelWalk<T, 1> output(job.values, pixel.image, pixel.y, pixel.x, slice * kWidth, step);
    int left = static_cast<int>(job.sizes.channels) - slice * kWidth;
    // All loads of a batch come before its stores, which the compiler could not move them past.
    const auto run_batches = [&](auto batch) {
#pragma unroll 1
      for (; left > (batch.value - 1) * step; left -= batch.value * step) {
        Vector<OpMath<T>, kWidth> sums[batch.value] = {};
#pragma unroll
        for (int k = 0; k < batch.value; ++k, input.advance()) {
#pragma unroll
          for (int corner = 0; corner < 4; ++corner) {
            const auto values = load_wide<kWidth>(input[corner], sample.has(corner));
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sums[k][i] += sample.weight(corner) * values[i];
          }
        }
#pragma unroll
        for (int k = 0; k < batch.value; ++k, output.advance()) store_narrow(output[0], sums[k]);
      }
    };
    if constexpr (kWidth == 1) run_batches(std::integral_constant<int, 4>());
    run_batches(std::integral_constant<int, 1>());
  });
}

// Adds up the slices' shares of a pixel's flow gradient, in a fixed order, and writes it.
template <class T>
__device__ __forceinline__ void write_flow_gradient(const Job& job, const Pixel& pixel, int slice,
                                                    Vector<OpMath<T>, 2> share) {
  auto* const shares = dynamic_shared<Vector<OpMath<T>, 2>>();
  shares[threadIdx.x] = share;
  __syncthreads();
  if (slice == 0 && pixel.index < job.pixel_count) {
    const int stride = job.slices_are_lanes ? 1 : job.pixels_per_block();
    for (int axis = 0; axis < 2; ++axis) {
      OpMath<T> sum = 0;
      for (int other = 0; other < job.slices(); ++other) {
        sum += shares[threadIdx.x + other * stride][axis];
      }
      sum *= static_cast<OpMath<T>>(job.options.flow_scale);
      if (job.flow_dtype == job.dtype) {
        *job.grad_flow.at<T>(pixel.image, axis, pixel.y, pixel.x) = static_cast<T>(sum);
      } else {
        *job.grad_flow.at<OpMath<T>>(pixel.image, axis, pixel.y, pixel.x) = sum;
      }
    }
  }
  __syncthreads();
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_backward(const Job job) {
  const bool wants_flow = job.grad_flow.data != nullptr;
  for_each_pixel(job, [&](const Pixel& pixel, int slice) {
    const auto sample =
        pixel.index < job.pixel_count ? sample_of<T>(job, pixel) : Sample<OpMath<T>>{};
    const int first = slice * kWidth;
    const int step = job.slices() * kWidth;
    ChannelWalk<T, 4> input(job.input, pixel.image, sample.y, sample.x, first, step);
    ChannelWalk<OpMath<T>, 4> grad_input(job.grad_input, pixel.image, sample.y, sample.x, first,
                                         step);
    ChannelWalk<T, 1> grad_output(job.values, pixel.image, pixel.y, pixel.x, first, step);
    const int channels = sample.corners != 0 ? job.sizes.channels : 0;
    OpMath<T> products[4] = {};  // Of the gradient with each corner, over the channels.
    for (int channel = first; channel < channels; channel += step) {
      const auto grad = load_wide<kWidth>(grad_output[0]);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const bool wanted = wants_flow && sample.has(corner);
        const auto values = load_wide<kWidth>(input[corner], wanted);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          // A value that the loss leaves out adds nothing, even if it is not finite.
          products[corner] += wanted && grad[i] != 0 ? grad[i] * values[i] : 0;
        }
      }
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        if (job.grad_input.data != nullptr && sample.has(corner)) {
          add_scaled_atomically(grad_input[corner], sample.weight(corner), grad);
        }
      }
      input.advance();
      grad_input.advance();
      grad_output.advance();
    }
    if (wants_flow) {
      write_flow_gradient<T>(job, pixel, slice,
                             {sample.slope_x(products), sample.slope_y(products)});
    }
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) warp_cells(const Job job) {
  for_each_pixel(job, [&](const Pixel& pixel, int /*slice*/) {
    if (pixel.index >= job.pixel_count) return;
    const auto sample = sample_of<T>(job, pixel);
    job.pixel_cells[pixel.index] =
        sample.corners != 0 ? job.cell(pixel.image, sample.y, sample.x) : job.cells();
  });
}

// An input pixel is a corner of the samples in four cells, and takes them in their sorted order.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_gather(const Job job) {
  constexpr int kBatch = kWidth == 1 ? 8 : 1;
  for_each_pixel(job, [&](const Pixel& pixel, int slice) {
    if (pixel.index >= job.pixel_count) return;
    const int channels = job.sizes.channels;
    const int stride = job.slices() * kWidth;
    for (int first = slice * kWidth; first < channels; first += kBatch * stride) {
      Vector<OpMath<T>, kWidth> sums[kBatch] = {};
#pragma unroll 1
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t cell = job.cell(pixel.image, pixel.y - corner / 2, pixel.x - corner % 2);
        for (int64_t entry = job.cell_starts[cell]; entry < job.cell_starts[cell + 1]; ++entry) {
          const Pixel source = pixel_at(job, job.sorted_pixels[entry]);
          const OpMath<T> weight = sample_of<T>(job, source).weight(corner);
#pragma unroll
          for (int k = 0; k < kBatch; ++k) {
            const int channel = first + k * stride;
            const auto grad = load_wide<kWidth>(
                job.values.at<T>(source.image, channel, source.y, source.x), channel < channels);
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sums[k][i] += weight * grad[i];
          }
        }
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const int channel = first + k * stride;
        if (channel < channels) {
          store_narrow(job.grad_input.at<T>(pixel.image, channel, pixel.y, pixel.x), sums[k]);
        }
      }
    }
  });
}

Job job_for(const WarpTask& task) {
  Job job{task};
  job.pixel_count = task.pixels();
  return job;
}

template <class T>
constexpr int kFullWidth = kMaxAccessBytes / sizeof(T);

template <class T>
cudaError_t launch_sliced(void (*packed)(Job), void (*plain)(Job), Job job, const Gpu& gpu) {
  const int64_t channels = job.sizes.channels;
  bool use_packs = true;
  for (const Accessor& maps : {job.input, job.values, job.grad_input}) {
    use_packs &= maps.data == nullptr || access_width<T>(maps, &Accessor::channel_stride, channels,
                                                         kFullWidth<T>) == kFullWidth<T>;
  }
  job.slices_are_lanes = job.input.channel_stride == 1;
  // Each slice locates the sample again, so planar tensors take only enough to fill the GPU.
  const auto wants_more = [&] {
    if (job.slices_are_lanes)
      return job.slices() < (use_packs ? channels / kFullWidth<T> : channels / 4);
    return job.slices() * 4 < channels &&
           job.pixel_count * job.slices() <
               int64_t{gpu.multiprocessors} * (channels > 8 * job.slices() ? 3072 : 512);
  };
  while (job.slices() < (job.slices_are_lanes ? kWarpSize : kThreads / kWarpSize) && wants_more())
    ++job.slice_bits;
  const int shared_bytes = job.grad_flow.data != nullptr ? kThreads * 2 * sizeof(OpMath<T>) : 0;
  return launch(use_packs ? packed : plain, gpu,
                blocks_for(job.pixel_count, job.pixels_per_block()), kThreads, shared_bytes, job);
}

}  // namespace

cudaError_t launch_warp_forward(const WarpTask& task, const Accessor& output, const Gpu& gpu) {
  Job job = job_for(task);
  job.values = output;
  return dispatch_dtype(task.dtype, [&]<class T>(T) {
    return launch_sliced<T>(warp_forward<T, kFullWidth<T>>, warp_forward<T, 1>, job, gpu);
  });
}

cudaError_t launch_warp_backward(const WarpTask& task, const Accessor& grad,
                                 const Accessor& grad_input, const Accessor& grad_flow,
                                 const Gpu& gpu) {
  Job job = job_for(task);
  job.values = grad;
  job.grad_input = grad_input;
  job.grad_flow = grad_flow;
  return dispatch_dtype(task.dtype, [&]<class T>(T) {
    return launch_sliced<T>(warp_backward<T, kFullWidth<T>>, warp_backward<T, 1>, job, gpu);
  });
}

cudaError_t launch_warp_cells(const WarpTask& task, int64_t* cells, const Gpu& gpu) {
  Job job = job_for(task);
  job.pixel_cells = cells;
  return dispatch_dtype(task.dtype, [&]<class T>(T) {
    return launch(warp_cells<T>, gpu, blocks_for(job.pixel_count, kThreads), kThreads, 0, job);
  });
}

cudaError_t launch_warp_gather(const WarpTask& task, const Accessor& grad,
                               const int64_t* sorted_pixels, const int64_t* cell_starts,
                               const Accessor& grad_input, const Gpu& gpu) {
  Job job = job_for(task);
  job.values = grad;
  job.grad_input = grad_input;
  job.sorted_pixels = sorted_pixels;
  job.cell_starts = cell_starts;
  return dispatch_dtype(task.dtype, [&]<class T>(T) {
    return launch_sliced<T>(warp_gather<T, kFullWidth<T>>, warp_gather<T, 1>, job, gpu);
  });
}

}  // namespace sceneops::correlation_ops
