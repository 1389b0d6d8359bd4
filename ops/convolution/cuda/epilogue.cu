// Threads write vectors of adjacent channels. Except in finish_in_place, the grid's x covers a row
// of the output, y the rows and z the images, so that no index needs a 64-bit division.

#include <climits>

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/divider.h"
#include "ops/convolution/kernels.h"

namespace sceneops::convolution_ops {
namespace {

constexpr int kThreads = 256;

// `Step::operator()(image, row, column, channel)` returns the vector that starts there.
template <class Step>
struct Job {
  Step step;
  int row_vectors;
  // Neighbouring lanes take this many vectors of one pixel, and then those of the next.
  Divider run;
  Divider width;
};

template <class Step>
__global__ void __launch_bounds__(kThreads) write_vectors(const Job<Step> job) {
  using T = typename Step::Element;
  const NchwSizes& sizes = job.step.sizes;
  int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= job.row_vectors) return;
  const int place = job.run.divmod(index);
  const int column = job.width.divmod(index);
  const int channel = (index * job.run.divisor() + place) * Step::kWidth;
  T* const output = static_cast<T*>(job.step.output) + column * sizes.channels + channel;
#pragma unroll 1  // Nearly every thread writes one vector.
  for (int64_t image = blockIdx.z; image < sizes.images; image += gridDim.z) {
#pragma unroll 1
    for (int row = blockIdx.y; row < sizes.height; row += gridDim.y) {
      store_vector(output + (image * sizes.height + row) * sizes.width * sizes.channels,
                   job.step(image, row, column, channel));
    }
  }
}

template <class Step>
void write_output(const Gpu& gpu, const Step& step, bool reads_planes = false) {
  constexpr int64_t kMostBlocks = 65535;
  const NchwSizes& sizes = step.sizes;
  const auto vectors = static_cast<int>(sizes.channels / Step::kWidth);
  const auto width = static_cast<int>(sizes.width);
  // Planes are read along their rows. Two vectors still fill a sector of the output.
  const int run = reads_planes ? 2 - vectors % 2 : vectors;
  const dim3 blocks(ceil_div(vectors * width, kThreads), min(sizes.height, kMostBlocks),
                    min(sizes.images, kMostBlocks));
  launch(write_vectors<Step>, gpu, blocks, kThreads, 0,
         Job<Step>{step, vectors * width, Divider(run), Divider(width)});
}

// Returns a vector whose first `count` values are the sums after the activation. The rest are the
// sums themselves.
template <class T, int kWidth>
__device__ __forceinline__ Vector<T, kWidth> activated(Activation activation, OpMath<T> slope,
                                                       const OpMath<T> (&sums)[kWidth], int count) {
  using Real = OpMath<T>;
  const auto apply = [&](auto function) {
    Vector<T, kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = T(i < count ? function(sums[i]) : sums[i]);
    return values;
  };
  const auto relu6 = [](Real x) { return x < 0 ? Real{0} : x > 6 ? Real{6} : x; };
  switch (activation) {
    case Activation::kRelu6:
      return apply(relu6);
    case Activation::kSilu:
      return apply([](Real x) { return x / (1 + exp(-x)); });
    case Activation::kHardswish:
      return apply([&](Real x) { return x * relu6(x + 3) * (Real{1} / 6); });
    default:
      return apply([&](Real x) { return leaky_relu(x, slope); });
  }
}

template <class T, int kWidth = kPieceValues<T>>
__device__ __forceinline__ Vector<T, kWidth> finished(Activation activation, OpMath<T> slope,
                                                      const Words<T, kWidth>& product,
                                                      const Words<T, kWidth>& bias,
                                                      const Words<T, kWidth>& residual) {
  using Real = OpMath<T>;
  const auto x = bit_cast<Vector<T, kWidth>>(product);
  const auto y = bit_cast<Vector<T, kWidth>>(bias);
  const auto z = bit_cast<Vector<T, kWidth>>(residual);
  Real sums[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums[i] = Real(x[i]) + Real(y[i]) + Real(z[i]);
  return activated<T>(activation, slope, sums, kWidth);
}

// What follows most convolutions: the whole epilogue in place, with a residual of the same layout.
// The general kernel takes twice as long for it, with its large parameter and one load at a time.
template <class T>
struct InPlaceJob {
  T* map;
  const T* bias;
  const T* residual;
  int vectors;
  Divider pixel_vectors;
  OpMath<T> slope;
  Activation activation;
};

template <class T, int kVectors, bool kHasResidual>
__global__ void __launch_bounds__(kThreads) finish_in_place(const InPlaceJob<T> job) {
  constexpr int kWidth = kPieceValues<T>;
  const int first = blockIdx.x * (kVectors * kThreads) + threadIdx.x;
  Words<T, kWidth> products[kVectors] = {};
  Words<T, kWidth> biases[kVectors] = {};
  Words<T, kWidth> residuals[kVectors] = {};
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    int index = first + i * kThreads;
    if (index >= job.vectors) continue;
    const int64_t offset = int64_t{index} * kWidth;
    products[i] = load_words<kWidth>(job.map + offset);
    if constexpr (kHasResidual) residuals[i] = load_words<kWidth>(job.residual + offset);
    const int channel = job.pixel_vectors.divmod(index) * kWidth;
    if (job.bias != nullptr) biases[i] = load_words<kWidth>(job.bias + channel);
  }
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const int index = first + i * kThreads;
    if (index >= job.vectors) return;
    store_vector(job.map + int64_t{index} * kWidth,
                 finished<T>(job.activation, job.slope, products[i], biases[i], residuals[i]));
  }
}

// For tensors that move in vectors. Returns whether it could.
template <class T>
bool try_in_place(const Gpu& gpu, const JoinParams& params) {
  constexpr int kMostVectors = 4;
  const auto [images, channels, height, width] = params.sizes;
  const Epilogue& epilogue = params.epilogue;
  const Accessor& residual = epilogue.residual;
  const bool is_dense =
      residual.data == nullptr ||
      (epilogue.rows.scale == 0 && epilogue.columns.scale == 0 &&
       residual.column_stride == channels && residual.row_stride == width * channels &&
       (images == 1 || residual.image_stride == height * width * channels));
  const int64_t vectors = images * height * width * channels / kPieceValues<T>;
  if (params.parts[0].map.data != params.output || epilogue.channels != channels || !is_dense ||
      vectors > INT_MAX - kMostVectors * kThreads) {
    return false;
  }
  const InPlaceJob<T> job{static_cast<T*>(params.output),
                          static_cast<const T*>(epilogue.bias),
                          static_cast<const T*>(residual.data),
                          static_cast<int>(vectors),
                          Divider(static_cast<int>(channels / kPieceValues<T>)),
                          static_cast<OpMath<T>>(epilogue.negative_slope),
                          epilogue.activation};
  const auto run = [&](auto kernel, int each) {
    launch(kernel, gpu, ceil_div(job.vectors, each * kThreads), kThreads, 0, job);
  };
  // A large map needs several loads in flight from each thread, and a small one all the threads.
  const bool is_large = vectors >= int64_t{gpu.multiprocessors} * kMostVectors * kThreads;
  if (residual.data != nullptr) {
    is_large ? run(finish_in_place<T, 2, true>, 2) : run(finish_in_place<T, 1, true>, 1);
  } else {
    is_large ? run(finish_in_place<T, kMostVectors, false>, kMostVectors)
             : run(finish_in_place<T, 1, false>, 1);
  }
  return true;
}

// The part that supplies a channel, or `part_count` for a channel of zeros.
__device__ __forceinline__ int part_at(const JoinParams& params, int channel) {
  int index = 0;
#pragma unroll 1
  for (int other = 0; other < params.part_count; ++other)
    index += channel >= params.parts[other].end;
  return index;
}

// Every tensor has the output's dtype and moves in whole vectors, and so does the epilogue.
template <class T>
struct JoinVectors : JoinParams {
  using Element = T;
  using Real = OpMath<T>;
  static constexpr int kWidth = kPieceValues<T>;

  __device__ __forceinline__ Vector<T, kWidth> operator()(int64_t image, int row, int column,
                                                          int channel) const {
    Words<T, kWidth> words{};
    if (const int index = part_at(*this, channel); index < part_count) {
      const Part& part = parts[index];
      words = load_words<kWidth>(part.pixel<T>(image, row, column) + (channel - part.begin));
    }
    if (channel >= epilogue.channels) return bit_cast<Vector<T, kWidth>>(words);

    // All three loads are under way before any is used.
    Words<T, kWidth> bias_words{};
    Words<T, kWidth> residual_words{};
    if (epilogue.residual.data != nullptr) {
      residual_words = load_words<kWidth>(epilogue.residual_at<T>(image, row, column) + channel);
    }
    if (epilogue.bias != nullptr) {
      bias_words = load_words<kWidth>(static_cast<const T*>(epilogue.bias) + channel);
    }
    return finished<T>(epilogue.activation, static_cast<Real>(epilogue.negative_slope), words,
                       bias_words, residual_words);
  }
};

// Tensors of any strides and dtypes, which are read an element at a time.
template <class T, int kCount>
struct JoinElements : JoinParams {
  using Element = T;
  using Real = OpMath<T>;
  static constexpr int kWidth = kCount;

  // Adds element `first + i` of an array to sums[i], if it is among the array's `count`.
  template <class Locate>
  static __device__ __forceinline__ void add(Dtype dtype, Locate locate, int64_t stride, int first,
                                             int count, Real (&sums)[kWidth]) {
    const auto add_as = [&](auto element) {
      const auto* source = locate(element) + first * stride;
#pragma unroll
      for (int i = 0; i < kWidth; ++i, source += stride) {
        // Loading under a condition and adding without one lets all the loads go out together.
        const auto value = is_inside(first + i, count) ? *source : element;
        sums[i] += static_cast<OpMath<decltype(element)>>(value);
      }
    };
    switch (dtype) {
      case Dtype::kFloat16:
        return add_as(__half{});
      case Dtype::kBFloat16:
        return add_as(__nv_bfloat16{});
      case Dtype::kFloat32:
        return add_as(float{});
      default:
        return add_as(double{});
    }
  }

  __device__ __forceinline__ Vector<T, kWidth> operator()(int64_t image, int row, int column,
                                                          int channel) const {
    Real sums[kWidth] = {};
    // Each lane starts at its own part, so that a warp reads different parts in one round.
#pragma unroll 1
    for (int index = part_at(*this, channel);
         index < part_count && parts[index].begin < channel + kWidth; ++index) {
      const Part& part = parts[index];
      const auto locate = [&](auto x) { return part.pixel<decltype(x)>(image, row, column); };
      add(part.dtype, locate, part.map.channel_stride, channel - part.begin, part.end - part.begin,
          sums);
    }
    if (epilogue.bias != nullptr && channel < epilogue.channels) {
      const auto locate = [&](auto x) { return static_cast<const decltype(x)*>(epilogue.bias); };
      add(epilogue.bias_dtype, locate, 1, channel, epilogue.channels, sums);
    }
    if (epilogue.residual.data != nullptr) {
      const auto locate = [&](auto x) {
        return epilogue.residual_at<decltype(x)>(image, row, column);
      };
      add(epilogue.residual_dtype, locate, epilogue.residual.channel_stride, channel,
          epilogue.channels, sums);
    }
    return activated<T>(epilogue.activation, static_cast<Real>(epilogue.negative_slope), sums,
                        epilogue.channels - channel);
  }
};

template <class T>
bool moves_in_vectors(const JoinParams& params) {
  const auto fits = [&](const Accessor& map, Dtype dtype, int64_t counts) {
    return map.data == nullptr ||
           (dtype == params.dtype && access_width<T>(map, &Accessor::channel_stride, counts,
                                                     kPieceValues<T>) == kPieceValues<T>);
  };
  for (int index = 0; index < params.part_count; ++index) {
    const Part& part = params.parts[index];
    if (!fits(part.map, part.dtype, part.end | part.depth)) return false;
  }
  const Epilogue& epilogue = params.epilogue;
  const Accessor bias{.data = const_cast<void*>(epilogue.bias), .channel_stride = 1};
  return (params.sizes.channels | epilogue.channels) % kPieceValues<T> == 0 &&
         fits(bias, epilogue.bias_dtype, 0) && fits(epilogue.residual, epilogue.residual_dtype, 0);
}

template <class T>
struct PoolVectors : PoolParams {
  using Element = T;
  using Real = OpMath<T>;
  static constexpr int kWidth = kPieceValues<T>;

  // NaN wins, as in torch.
  static __device__ __forceinline__ void raise(Vector<T, kWidth>& maxima,
                                               const Vector<T, kWidth>& values) {
    if constexpr (sizeof(T) == 2) {
      using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      auto pairs = bit_cast<Vector<Pair, kWidth / 2>>(maxima);
      const auto others = bit_cast<Vector<Pair, kWidth / 2>>(values);
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) pairs[i] = __hmax2_nan(pairs[i], others[i]);
      maxima = bit_cast<Vector<T, kWidth>>(pairs);
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (values[i] > maxima[i] || isnan(values[i])) maxima[i] = values[i];
      }
    }
  }

  __device__ __forceinline__ Vector<T, kWidth> operator()(int64_t image, int row, int column,
                                                          int channel) const {
    constexpr int kTile = 3;
    const int top = row * stride - padding;
    const int left = column * stride - padding;
    const int bottom = min(top + window, input_height) - 1;
    const int right = min(left + window, input_width) - 1;
    const auto channels = static_cast<int>(sizes.channels);
    const int64_t row_stride = int64_t{input_width} * channels;
    const T* const plane = static_cast<const T*>(input) + image * input_height * row_stride;
    // A tap outside the window reads its edge again. That changes no maximum, and lets the loads of
    // a tile go out together, without branches.
    const auto tap = [&](int y, int x) {
      return load_vector<kWidth>(plane + min(y, bottom) * row_stride +
                                 (min(x, right) * channels + channel));
    };
    Vector<T, kWidth> maxima = tap(bottom, right);
    for (int y = max(top, 0); y <= bottom; y += kTile) {
      for (int x = max(left, 0); x <= right; x += kTile) {
#pragma unroll
        for (int i = 0; i < kTile * kTile; ++i) raise(maxima, tap(y + i / kTile, x + i % kTile));
      }
    }
    Words<T, kWidth> words{};
    if (bias != nullptr) words = load_words<kWidth>(static_cast<const T*>(bias) + channel);
    const auto shifts = bit_cast<Vector<T, kWidth>>(words);
    const auto slope = static_cast<Real>(negative_slope);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      maxima[i] = T(leaky_relu(Real(maxima[i]) + Real(shifts[i]), slope));
    }
    return maxima;
  }
};

}  // namespace

void join(const Gpu& gpu, const JoinParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if (moves_in_vectors<T>(params)) {
      if (!try_in_place<T>(gpu, params)) write_output(gpu, JoinVectors<T>{params});
      return;
    }
    const bool reads_planes = params.parts[0].map.channel_stride != 1;
    if (params.sizes.channels % kPieceValues<T> == 0) {
      write_output(gpu, JoinElements<T, kPieceValues<T>>{params}, reads_planes);
    } else if (params.sizes.channels % (kPieceValues<T> / 2) == 0) {
      write_output(gpu, JoinElements<T, kPieceValues<T> / 2>{params}, reads_planes);
    } else {
      write_output(gpu, JoinElements<T, 1>{params});
    }
  });
}

void max_pool(const Gpu& gpu, const PoolParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) { write_output(gpu, PoolVectors<T>{params}); });
}

}  // namespace sceneops::convolution_ops
