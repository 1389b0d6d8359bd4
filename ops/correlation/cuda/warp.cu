// The flow warp and its gradients. A pixel's channels are divided into slices, one for each of a
// few threads. In NHWC these are neighbouring lanes, which move 16 bytes each; in NCHW they are 32
// or more threads apart, so that neighbouring lanes take neighbouring pixels.

#include <initializer_list>

#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/launch.cuh"
#include "ops/correlation/cuda/warp_sample.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreads = 256;

struct KernelParams : WarpParams {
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

__device__ __forceinline__ Pixel pixel_at(const KernelParams& params, int64_t index) {
  const int64_t row = index / params.sizes.width;
  const int64_t image = row / params.sizes.height;
  return {index, static_cast<int>(image), static_cast<int>(row - image * params.sizes.height),
          static_cast<int>(index - row * params.sizes.width)};
}

// Calls visit(pixel, slice) from every thread of the block, also for pixels past the last.
template <class Visit>
__device__ __forceinline__ void for_each_pixel(const KernelParams& params, Visit visit) {
  const int per_block = params.pixels_per_block();
  const int thread = threadIdx.x;
  const int local =
      params.slices_are_lanes ? thread >> params.slice_bits : thread & (per_block - 1);
  const int slice = params.slices_are_lanes ? thread & (params.slices() - 1) : thread / per_block;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < params.pixel_count;
       first += int64_t{gridDim.x} * per_block) {
    visit(pixel_at(params, first + local), slice);
  }
}

template <class T>
__device__ __forceinline__ Sample<OpMath<T>> sample_of(const KernelParams& params,
                                                       const Pixel& pixel) {
  return sample_at<T>(params, pixel.image, pixel.y, pixel.x);
}

// Steps through a thread's channels of one pixel, or of a sample's four corners.
template <class T, int kPlaces>
class ChannelIterator {
 public:
  __device__ __forceinline__ ChannelIterator(const Accessor& tensor, int image, int y, int x,
                                             int first_channel, int channel_step)
      : step_bytes_(tensor.channel_stride * channel_step * int{sizeof(T)}) {
    T* const first = tensor.at<T>(image, first_channel, y, x);
#pragma unroll
    for (int k = 0; k < kPlaces; ++k) {
      places_[k] = first + k / 2 * tensor.row_stride + k % 2 * tensor.column_stride;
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
__device__ __forceinline__ Vector<OpMath<T>, kWidth> load_as_opmath(const T* source,
                                                                    bool wanted = true) {
  const Vector<T, kWidth> stored = wanted ? load_vector<kWidth>(source) : Vector<T, kWidth>{};
  Vector<OpMath<T>, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = static_cast<OpMath<T>>(stored[i]);
  return values;
}

template <class T, int kWidth>
__device__ __forceinline__ void store_from_opmath(T* target,
                                                  const Vector<OpMath<T>, kWidth>& values) {
  Vector<T, kWidth> stored;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) stored[i] = static_cast<T>(values[i]);
  store_vector(target, stored);
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_forward_kernel(const KernelParams params) {
  for_each_pixel(params, [&](const Pixel& pixel, int slice) {
    if (pixel.index >= params.pixel_count) return;
    const auto sample = sample_of<T>(params, pixel);
    const int step = params.slices() * kWidth;
    ChannelIterator<T, 4> input(params.input, pixel.image, sample.y, sample.x, slice * kWidth,
                                step);
    ChannelIterator<T, 1> output(params.values, pixel.image, pixel.y, pixel.x, slice * kWidth,
                                 step);
    int left = static_cast<int>(params.sizes.channels) - slice * kWidth;
    // A batch loads before it stores, since the compiler cannot reorder what might alias.
    const auto run_batches = [&](auto batch) {
#pragma unroll 1
      for (; left > (batch.value - 1) * step; left -= batch.value * step) {
        Vector<OpMath<T>, kWidth> sums[batch.value] = {};
#pragma unroll
        for (int k = 0; k < batch.value; ++k, input.advance()) {
#pragma unroll
          for (int corner = 0; corner < 4; ++corner) {
            const auto values = load_as_opmath<kWidth>(input[corner], sample.has(corner));
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sums[k][i] += sample.weight(corner) * values[i];
          }
        }
#pragma unroll
        for (int k = 0; k < batch.value; ++k, output.advance())
          store_from_opmath(output[0], sums[k]);
      }
    };
    if constexpr (kWidth == 1) run_batches(std::integral_constant<int, 4>());
    run_batches(std::integral_constant<int, 1>());
  });
}

// Adds up the slices' shares of a pixel's flow gradient, in a fixed order, and writes it.
template <class T>
__device__ __forceinline__ void sum_flow_gradient(const KernelParams& params, const Pixel& pixel,
                                                  int slice, Vector<OpMath<T>, 2> share) {
  auto* const shares = dynamic_shared<Vector<OpMath<T>, 2>>();
  shares[threadIdx.x] = share;
  __syncthreads();
  if (slice == 0 && pixel.index < params.pixel_count) {
    const int stride = params.slices_are_lanes ? 1 : params.pixels_per_block();
    for (int axis = 0; axis < 2; ++axis) {
      OpMath<T> sum = 0;
      for (int other = 0; other < params.slices(); ++other) {
        sum += shares[threadIdx.x + other * stride][axis];
      }
      write_flow_gradient<T>(params, pixel.image, axis, pixel.y, pixel.x, sum);
    }
  }
  __syncthreads();
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_backward_kernel(const KernelParams params) {
  const bool wants_flow = params.grad_flow.data != nullptr;
  for_each_pixel(params, [&](const Pixel& pixel, int slice) {
    const auto sample =
        pixel.index < params.pixel_count ? sample_of<T>(params, pixel) : Sample<OpMath<T>>{};
    const int first = slice * kWidth;
    const int step = params.slices() * kWidth;
    ChannelIterator<T, 4> input(params.input, pixel.image, sample.y, sample.x, first, step);
    ChannelIterator<OpMath<T>, 4> grad_input(params.grad_input, pixel.image, sample.y, sample.x,
                                             first, step);
    ChannelIterator<T, 1> grad_output(params.values, pixel.image, pixel.y, pixel.x, first, step);
    const int channels = sample.corners != 0 ? params.sizes.channels : 0;
    OpMath<T> products[4] = {};  // The dot product of the gradient with each corner.
    for (int channel = first; channel < channels; channel += step) {
      const auto grad = load_as_opmath<kWidth>(grad_output[0]);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const bool wanted = wants_flow && sample.has(corner);
        const auto values = load_as_opmath<kWidth>(input[corner], wanted);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          // A channel whose gradient is zero adds nothing, even if its value is not finite.
          products[corner] += wanted && grad[i] != 0 ? grad[i] * values[i] : 0;
        }
      }
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        if (params.grad_input.data != nullptr && sample.has(corner)) {
          add_scaled_atomically(grad_input[corner], sample.weight(corner), grad);
        }
      }
      input.advance();
      grad_input.advance();
      grad_output.advance();
    }
    if (wants_flow) {
      sum_flow_gradient<T>(params, pixel, slice,
                           {sample.slope_x(products), sample.slope_y(products)});
    }
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) warp_cells_kernel(const KernelParams params) {
  for_each_pixel(params, [&](const Pixel& pixel, int /*slice*/) {
    if (pixel.index >= params.pixel_count) return;
    const auto sample = sample_of<T>(params, pixel);
    params.pixel_cells[pixel.index] =
        sample.corners != 0 ? params.cell(pixel.image, sample.y, sample.x) : params.cells();
  });
}

// An input pixel is a corner of the samples in four cells, and takes them in their sorted order.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) warp_gather_kernel(const KernelParams params) {
  constexpr int kBatch = kWidth == 1 ? 8 : 1;
  for_each_pixel(params, [&](const Pixel& pixel, int slice) {
    if (pixel.index >= params.pixel_count) return;
    const int channels = params.sizes.channels;
    const int stride = params.slices() * kWidth;
    for (int first = slice * kWidth; first < channels; first += kBatch * stride) {
      Vector<OpMath<T>, kWidth> sums[kBatch] = {};
#pragma unroll 1
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t cell = params.cell(pixel.image, pixel.y - corner / 2, pixel.x - corner % 2);
        for (int64_t entry = params.cell_starts[cell]; entry < params.cell_starts[cell + 1];
             ++entry) {
          const Pixel source = pixel_at(params, params.sorted_pixels[entry]);
          const OpMath<T> weight = sample_of<T>(params, source).weight(corner);
#pragma unroll
          for (int k = 0; k < kBatch; ++k) {
            const int channel = first + k * stride;
            const auto grad = load_as_opmath<kWidth>(
                params.values.at<T>(source.image, channel, source.y, source.x), channel < channels);
#pragma unroll
            for (int i = 0; i < kWidth; ++i) sums[k][i] += weight * grad[i];
          }
        }
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const int channel = first + k * stride;
        if (channel < channels) {
          store_from_opmath(params.grad_input.at<T>(pixel.image, channel, pixel.y, pixel.x),
                            sums[k]);
        }
      }
    }
  });
}

template <class T>
void launch_sliced(const Gpu& gpu, void (*vectorised)(KernelParams), void (*scalar)(KernelParams),
                   KernelParams params) {
  params.pixel_count = params.pixels();
  const int64_t channels = params.sizes.channels;
  bool use_vectors = true;
  for (const Accessor& tensor : {params.input, params.values, params.grad_input}) {
    use_vectors &= tensor.data == nullptr ||
                   access_width<T>(tensor, &Accessor::channel_stride, channels, kPieceValues<T>) ==
                       kPieceValues<T>;
  }
  params.slices_are_lanes = params.input.channel_stride == 1;
  // Each slice locates the sample again, so NCHW tensors take only enough to fill the GPU.
  const auto wants_more = [&] {
    if (params.slices_are_lanes)
      return params.slices() < (use_vectors ? channels / kPieceValues<T> : channels / 4);
    return params.slices() * 4 < channels &&
           params.pixel_count * params.slices() <
               int64_t{gpu.multiprocessors} * (channels > 8 * params.slices() ? 3072 : 512);
  };
  while (params.slices() < (params.slices_are_lanes ? kWarpSize : kThreads / kWarpSize) &&
         wants_more())
    ++params.slice_bits;
  const int shared_bytes = params.grad_flow.data != nullptr ? kThreads * 2 * sizeof(OpMath<T>) : 0;
  launch(use_vectors ? vectorised : scalar, gpu,
         blocks_for(params.pixel_count, params.pixels_per_block()), kThreads, shared_bytes, params);
}

}  // namespace

void warp_forward(const Gpu& gpu, const WarpParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch_sliced<T>(gpu, warp_forward_kernel<T, kPieceValues<T>>, warp_forward_kernel<T, 1>,
                     {params});
  });
}

void warp_backward(const Gpu& gpu, const WarpParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch_sliced<T>(gpu, warp_backward_kernel<T, kPieceValues<T>>, warp_backward_kernel<T, 1>,
                     {params});
  });
}

void warp_cells(const Gpu& gpu, const WarpParams& params, int64_t* cells) {
  KernelParams one_slice{params, cells};
  one_slice.pixel_count = params.pixels();
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch(warp_cells_kernel<T>, gpu, blocks_for(params.pixels(), kThreads), kThreads, 0,
           one_slice);
  });
}

void warp_gather(const Gpu& gpu, const WarpParams& params, const int64_t* sorted_pixels,
                 const int64_t* cell_starts) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch_sliced<T>(gpu, warp_gather_kernel<T, kPieceValues<T>>, warp_gather_kernel<T, 1>,
                     {params, nullptr, sorted_pixels, cell_starts});
  });
}

}  // namespace sceneops::correlation_ops
