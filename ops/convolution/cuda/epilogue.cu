// A thread writes one vector of adjacent channels. The grid's x covers a row of the output, y the
// rows and z the images, so that no index needs a 64-bit division.

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/divider.h"
#include "ops/convolution/kernels.h"

namespace sceneops::convolution_ops {
namespace {

constexpr int kThreads = 256;

template <class T>
constexpr int kFullWidth = kMaxAccessBytes / sizeof(T);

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
__device__ __forceinline__ Vector<T, kWidth> activated(const Epilogue& epilogue,
                                                       const OpMath<T> (&sums)[kWidth], int count) {
  using Real = OpMath<T>;
  const auto apply = [&](auto function) {
    Vector<T, kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = T(i < count ? function(sums[i]) : sums[i]);
    return values;
  };
  const auto relu6 = [](Real x) { return x < 0 ? Real{0} : x > 6 ? Real{6} : x; };
  const auto slope = static_cast<Real>(epilogue.negative_slope);
  switch (epilogue.activation) {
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

// Every tensor has the output's dtype and moves in whole vectors, and so does the epilogue.
template <class T>
struct JoinVectors : JoinParams {
  using Element = T;
  using Real = OpMath<T>;
  static constexpr int kWidth = kFullWidth<T>;

  __device__ __forceinline__ Vector<T, kWidth> operator()(int64_t image, int row, int column,
                                                          int channel) const {
    Words<T, kWidth> words{};
    int index = 0;
    while (index < part_count && channel >= parts[index].end) ++index;
    if (index < part_count) {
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
    const auto values = bit_cast<Vector<T, kWidth>>(words);
    const auto bias = bit_cast<Vector<T, kWidth>>(bias_words);
    const auto residual = bit_cast<Vector<T, kWidth>>(residual_words);
    Real sums[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] = Real(values[i]) + Real(bias[i]) + Real(residual[i]);
    return activated<T>(epilogue, sums, kWidth);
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
      const auto* const array = locate(element);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (is_inside(first + i, count)) {
          sums[i] += static_cast<OpMath<decltype(element)>>(array[(first + i) * stride]);
        }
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
#pragma unroll 1
    for (int index = 0; index < part_count; ++index) {
      const Part& part = parts[index];
      if (part.end <= channel || part.begin >= channel + kWidth) continue;
      const auto locate = [&](auto x) { return part.pixel<decltype(x)>(image, row, column); };
      add(part.dtype, locate, part.map.channel_stride, channel - part.begin, part.end - part.begin,
          sums);
    }
    if (epilogue.bias != nullptr) {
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
    return activated<T>(epilogue, sums, epilogue.channels - channel);
  }
};

template <class T>
bool moves_in_vectors(const JoinParams& params) {
  const auto fits = [&](const Accessor& map, Dtype dtype, int64_t counts) {
    return map.data == nullptr ||
           (dtype == params.dtype && access_width<T>(map, &Accessor::channel_stride, counts,
                                                     kFullWidth<T>) == kFullWidth<T>);
  };
  for (int index = 0; index < params.part_count; ++index) {
    const Part& part = params.parts[index];
    if (!fits(part.map, part.dtype, part.end | part.depth)) return false;
  }
  const Epilogue& epilogue = params.epilogue;
  const Accessor bias{.data = const_cast<void*>(epilogue.bias), .channel_stride = 1};
  return (params.sizes.channels | epilogue.channels) % kFullWidth<T> == 0 &&
         fits(bias, epilogue.bias_dtype, 0) && fits(epilogue.residual, epilogue.residual_dtype, 0);
}

template <class T>
struct PoolVectors : PoolParams {
  using Element = T;
  using Real = OpMath<T>;
  static constexpr int kWidth = kFullWidth<T>;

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
    if (moves_in_vectors<T>(params)) return write_output(gpu, JoinVectors<T>{params});
    const bool reads_planes = params.parts[0].map.channel_stride != 1;
    if (params.sizes.channels % kFullWidth<T> == 0) {
      write_output(gpu, JoinElements<T, kFullWidth<T>>{params}, reads_planes);
    } else if (params.sizes.channels % (kFullWidth<T> / 2) == 0) {
      write_output(gpu, JoinElements<T, kFullWidth<T> / 2>{params}, reads_planes);
    } else {
      write_output(gpu, JoinElements<T, 1>{params});
    }
  });
}

void max_pool(const Gpu& gpu, const PoolParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) { write_output(gpu, PoolVectors<T>{params}); });
}

}  // namespace sceneops::convolution_ops
