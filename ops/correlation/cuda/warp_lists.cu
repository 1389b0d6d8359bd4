// The warp's gradients for NCHW maps with many channels, where four atomics for each value would
// take most of the time. Which samples touch a pixel is the same in every channel, so:
//
//   1. Each corner of a sample enters a short list of its pixel.
//   2. The corners that found that full are added with atomics, to spill sums of their pixels.
//   3. Each pixel gathers the gradients that its list names, and writes its sums once.
//   4. Steps 2 and 3 also multiply each corner's value by its gradient. That gives the flow's.

#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/for_each.cuh"
#include "ops/correlation/cuda/warp_sample.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kListLength = 12;  // A pixel has 4 corners on average.
constexpr int kSliceChannels = 16;
constexpr int kQuad = 4;  // The channels of one atomic.
constexpr int kTileWidth = 16;
constexpr int kTileHeight = 8;

struct alignas(8) Corner {
  int name;  // 4 * pixel + corner, where the pixel is that of the sample within its image.
  float weight;
};

struct ListParams : WarpParams {
  Divider plane;
  Divider width;
  Divider slices;
  Divider tiles_across;
  Divider tiles_down;
  int* counts;
  Corner* lists;     // For each image, place in a list, and pixel.
  uint8_t* spilled;  // For each sample, a bit for each corner that is in no list.
  Vector<float, kQuad>*
      spills;       // For each image, quad and pixel, so that a crowded pixel has many cache lines.
  float* products;  // For each image, slice and corner. Null if the flow needs no gradient.

  // An item's sample.
  struct Source {
    int outer;  // An image, or a slice of one.
    int pixel;
    int y;
    int x;
  };

  __device__ __forceinline__ Source source_of(int64_t item) const {
    Source source{static_cast<int>(item)};
    source.y = source.pixel = plane.divmod(source.outer);
    source.x = width.divmod(source.y);
    return source;
  }

  __device__ __forceinline__ int pixel_of(const Sample<float>& sample, int corner) const {
    return (sample.y + corner / 2) * width.divisor() + sample.x + corner % 2;
  }

  __device__ __forceinline__ Vector<float, kQuad>& spill(int64_t image, int channel,
                                                         int pixel) const {
    const int64_t quad = image * slices.divisor() * (kSliceChannels / kQuad) + channel / kQuad;
    return spills[quad * plane.divisor() + pixel];
  }

  __device__ __forceinline__ int channels_from(int channel) const {
    return static_cast<int>(min<int64_t>(sizes.channels - channel, kSliceChannels));
  }
};

// A channel whose gradient is zero adds nothing, even if its value is not finite.
__device__ __forceinline__ void add_product(float& sum, float grad, float value) {
  if (grad != 0) sum += grad * value;
}

template <class T>
struct ListCorners : ListParams {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const Source own = source_of(item);
    const Sample<float> sample = sample_at<T>(*this, own.outer, own.y, own.x);
    const int64_t start = item - own.pixel;
    int places[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      places[corner] =
          sample.has(corner) ? atomicAdd(counts + start + pixel_of(sample, corner), 1) : -1;
    }
    unsigned left = 0;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int pixel = pixel_of(sample, corner);
      if (is_inside(places[corner], kListLength)) {
        lists[start * kListLength + int64_t{places[corner]} * plane.divisor() + pixel] = {
            4 * own.pixel + corner, sample.weight(corner)};
      }
      left |= (places[corner] >= kListLength) << corner;
      if (places[corner] != kListLength) continue;
      for (int channel = 0; channel < sizes.channels; channel += kQuad)
        spill(own.outer, channel, pixel) = {};
    }
    spilled[item] = left;
  }
};

template <class T>
struct SpillCorners : ListParams {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const Source own = source_of(item);
    int image = own.outer;
    const int first = slices.divmod(image) * kSliceChannels;
    unsigned left = spilled[int64_t{image} * plane.divisor() + own.pixel];
    if (left == 0) return;
    const Sample<float> sample = sample_at<T>(*this, image, own.y, own.x);
    const auto load = [&](const Accessor& map, int y, int x, float(&loaded)[kSliceChannels]) {
#pragma unroll
      for (int i = 0; i < kSliceChannels; ++i) {
        loaded[i] =
            i < channels_from(first) ? static_cast<float>(*map.at<T>(image, first + i, y, x)) : 0;
      }
    };
    float grads[kSliceChannels];
    load(values, own.y, own.x, grads);
    while (left != 0) {
      const int corner = take_bit(left);
      float pixel[kSliceChannels] = {};
      if (products) load(input, sample.y + corner / 2, sample.x + corner % 2, pixel);
#pragma unroll
      for (int i = 0; i < kSliceChannels; i += kQuad) {
        if (i >= channels_from(first)) break;
        const Vector<float, kQuad> quad{grads[i], grads[i + 1], grads[i + 2], grads[i + 3]};
        add_scaled_atomically(&spill(image, first + i, pixel_of(sample, corner))[0],
                              sample.weight(corner), quad);
      }
      float product = 0;
#pragma unroll
      for (int i = 0; i < kSliceChannels; ++i) add_product(product, grads[i], pixel[i]);
      if (products) products[4 * item + corner] = product;
    }
  }
};

// A thread has one slice of a pixel whose list has at most kCount corners. They stay in registers
// while it goes through the channels, so that a tile needs only a few channels in L1 at a time.
template <class T, int kCount>
__device__ __forceinline__ void gather_corners(const ListParams& params, int outer, int y, int x,
                                               int count) {
  constexpr int kBatchChannels = kCount > 8 ? 2 : 4;
  int image = outer;
  const int first = params.slices.divmod(image) * kSliceChannels;
  const int channels = params.channels_from(first);
  const int64_t plane = params.plane.divisor();
  const int pixel = y * params.width.divisor() + x;
  Corner corners[kCount];
  float products[kCount] = {};
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    corners[k] = k < count ? params.lists[(image * int64_t{kListLength} + k) * plane + pixel]
                           : Corner{INT32_MAX, 0};
  }
  // In order, the corners of neighbouring pixels tend to be neighbours too, and so share sectors.
#pragma unroll
  for (int pass = 0; pass < kCount; ++pass) {
#pragma unroll
    for (int k = pass % 2; k + 1 < kCount; k += 2) {
      const Corner a = corners[k], b = corners[k + 1];
      corners[k] = a.name < b.name ? a : b;
      corners[k + 1] = a.name < b.name ? b : a;
    }
  }
#pragma unroll 1
  for (int channel = first; channel < first + channels; channel += kBatchChannels) {
    T grads[kBatchChannels][kCount];
    T own[kBatchChannels];
    float sums[kBatchChannels];
#pragma unroll
    for (int i = 0; i < kBatchChannels; ++i) {
      const bool exists = channel + i < first + channels;
      const T* const source = params.values.at<T>(image, channel + i, 0, 0);
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        grads[i][k] =
            exists && k < count ? source[static_cast<unsigned>(corners[k].name) / 4] : T{};
      }
      own[i] = exists && params.products ? *params.input.at<T>(image, channel + i, y, x) : T{};
      sums[i] = exists && count > kListLength
                    ? params.spill(image, channel + i, pixel)[(channel + i) % kQuad]
                    : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatchChannels; ++i) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        sums[i] += corners[k].weight * static_cast<float>(grads[i][k]);
        add_product(products[k], static_cast<float>(grads[i][k]), static_cast<float>(own[i]));
      }
      if (channel + i < first + channels) {
        *params.grad_input.at<T>(image, channel + i, y, x) = static_cast<T>(sums[i]);
      }
    }
  }
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    if (params.products && k < count)
      params.products[4 * outer * plane + corners[k].name] = products[k];
  }
}

template <class T>
__global__ void __launch_bounds__(kTileWidth* kTileHeight) gather_kernel(const ListParams params) {
  int outer = blockIdx.x;
  const int x = params.tiles_across.divmod(outer) * kTileWidth + threadIdx.x % kTileWidth;
  const int y = params.tiles_down.divmod(outer) * kTileHeight + threadIdx.x / kTileWidth;
  const bool exists = x < params.sizes.width && y < params.sizes.height;
  const int64_t start = int64_t{params.slices.divide(outer)} * params.plane.divisor();
  const int count = exists ? params.counts[start + y * params.width.divisor() + x] : 0;
  const unsigned most = warp_max(count);
  if (!exists) return;
  if (most <= 4) return gather_corners<T, 4>(params, outer, y, x, count);
  if (most <= 8) return gather_corners<T, 8>(params, outer, y, x, count);
  gather_corners<T, kListLength>(params, outer, y, x, count);
}

template <class T>
struct SumProducts : ListParams {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const Source own = source_of(item);
    const Sample<float> sample = sample_at<T>(*this, own.outer, own.y, own.x);
    const int64_t stride = int64_t{4} * plane.divisor();
    const float* source = products + own.outer * slices.divisor() * stride + 4 * own.pixel;
    float sums[4] = {};
    for (int slice = 0; slice < slices.divisor(); ++slice, source += stride) {
#pragma unroll
      for (int corner = 0; corner < 4; ++corner)
        sums[corner] += sample.has(corner) ? source[corner] : 0;
    }
    write_flow_gradient<T>(*this, own.outer, 0, own.y, own.x, sample.slope_x(sums));
    write_flow_gradient<T>(*this, own.outer, 1, own.y, own.x, sample.slope_y(sums));
  }
};

}  // namespace

bool suits_warp_lists(const WarpParams& params) {
  constexpr int64_t kLeastValues = 1 << 21;  // Fewer do not pay for the further launches.
  constexpr int64_t kMostItems = 1 << 29;
  const NchwSizes& sizes = params.sizes;
  return params.dtype != Dtype::kFloat64 && sizes.channels >= kSliceChannels &&
         params.input.column_stride == 1 && params.values.column_stride == 1 &&
         params.values.row_stride == sizes.width && sizes.width >= kTileWidth &&
         sizes.height >= kTileHeight && params.pixels() * sizes.channels >= kLeastValues &&
         params.pixels() * ceil_div(sizes.channels, kSliceChannels) < kMostItems;
}

void warp_backward_by_lists(const Gpu& gpu, const WarpParams& given) {
  const int64_t pixels = given.pixels();
  const auto slices = static_cast<int>(ceil_div(given.sizes.channels, kSliceChannels));
  const auto width = static_cast<int>(given.sizes.width);
  const auto height = static_cast<int>(given.sizes.height);
  const int across = ceil_div(width, kTileWidth);
  const int down = ceil_div(height, kTileHeight);
  with_workspace([&](Workspace& workspace) {
    const ListParams params{
        given,
        Divider(height * width),
        Divider(width),
        Divider(slices),
        Divider(across),
        Divider(down),
        workspace.take<int>(pixels),
        workspace.take<Corner>(pixels * kListLength),
        workspace.take<uint8_t>(pixels),
        workspace.take<Vector<float, kQuad>>(pixels * slices * (kSliceChannels / kQuad)),
        given.grad_flow.data ? workspace.take<float>(4 * pixels * slices) : nullptr};
    if (workspace.is_sizing()) return;
    check(cudaMemsetAsync(params.counts, 0, pixels * sizeof(int), gpu.stream));
    const auto run = [&]<class T>(T) {
      for_each_item(gpu, pixels, ListCorners<T>{params});
      for_each_item(gpu, pixels * slices, SpillCorners<T>{params});
      launch(gather_kernel<T>, gpu, given.sizes.images * slices * down * across,
             kTileWidth * kTileHeight, 0, params);
      if (params.products) for_each_item(gpu, pixels, SumProducts<T>{params});
    };
    is_half(given.dtype) ? dispatch_half(given.dtype, run) : run(float{});
  });
}

}  // namespace sceneops::correlation_ops
