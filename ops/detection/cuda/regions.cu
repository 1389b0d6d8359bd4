// A thread moves a vector of channels: 16 bytes where they are aligned, or else one value.
//
// Group norm takes three launches, and no atomics: the moments of short stretches of pixels, then
// of each region, then the result.

#include <cub/block/block_reduce.cuh>

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {
namespace {

constexpr int kStretch = 8;
constexpr int kMergeThreads = 256;

// Calls run(T{}, width), with the width as a constant.
template <class Run>
void dispatch_vector(Dtype dtype, int channels, std::initializer_list<const void*> arrays,
                     Run run) {
  dispatch_dtype(dtype, [&]<class T>(T) {
    if (access_bytes(channels * int64_t{sizeof(T)}, arrays) == kPieceBytes) {
      run(T{}, std::integral_constant<int, kPieceBytes / sizeof(T)>());
    } else {
      run(T{}, std::integral_constant<int, 1>());
    }
  });
}

struct Place {
  int64_t image;
  int row;
  int column;

  __device__ __forceinline__ Place(const Packing& packing, int64_t pixel)
      : image(pixel / (packing.height * packing.width)) {
    const auto in_image = static_cast<int>(pixel - image * packing.height * packing.width);
    row = in_image / packing.width;
    column = in_image - row * packing.width;
  }
};

template <class T, int kWidth>
struct PackVector {
  PackParams params;

  __device__ __forceinline__ void operator()(int64_t pixel, int64_t vector) const {
    const Place place(params, pixel);
    const int index = params.region_at(place.row, place.column);
    Vector<T, kWidth> values{};
    Vector<T, kWidth> residual;
    if (index >= 0) {
      const Region& region = params.regions[index];
      const int64_t source = (place.image * region.height + place.row - region.top) * region.width +
                             place.column - region.left;
      values = load_vector<kWidth>(static_cast<const T*>(params.maps[index]) +
                                   source * params.channels + vector * kWidth);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      residual[i] = static_cast<T>(static_cast<OpMath<T>>(index < 0 ? params.lowest : 0));
    }
    const int64_t target = pixel * params.channels + vector * kWidth;
    store_vector(static_cast<T*>(params.packed) + target, values);
    store_vector(static_cast<T*>(params.residual) + target, residual);
  }
};

// Unlike plain sums of squares, these lose nothing when the mean is far from zero.
template <class Real>
struct Moments {
  Real count = 0;
  Real mean = 0;
  Real squares = 0;  // Of the differences from the mean.

  __device__ __forceinline__ Moments operator+(const Moments& other) const {
    const Real total = count + other.count;
    const Real share = total > 0 ? other.count / total : 0;
    const Real gap = other.mean - mean;
    return {total, mean + gap * share, squares + other.squares + gap * gap * count * share};
  }
};

template <class Real>
struct Statistics {
  GroupNormParams params;
  int first_stretches[kMaxLevels + 1];  // Of each region in an image, and then their number.
  Moments<Real>* stretches;             // [image][group][stretch]
  Vector<Real, 2>* regions;             // [image][region][group]: the mean, and 1 / deviation.

  __host__ __device__ int stretch_count() const { return first_stretches[params.region_count]; }
};

template <class T, int kWidth>
struct MeasureStretch : Statistics<OpMath<T>> {
  using Real = OpMath<T>;

  __device__ __forceinline__ void operator()(int64_t work, int64_t group) const {
    const GroupNormParams& params = this->params;
    const int64_t image = work / this->stretch_count();
    const auto stretch = static_cast<int>(work - image * this->stretch_count());
    int index = 0;
    while (stretch >= this->first_stretches[index + 1]) ++index;
    const Region& region = params.regions[index];
    const int in_row = ceil_div(region.width, kStretch);
    const int row = (stretch - this->first_stretches[index]) / in_row;
    const int column = (stretch - this->first_stretches[index] - row * in_row) * kStretch;
    const int length = min(region.width - column, kStretch);
    const int size = params.channels / params.groups;
    const int64_t pixel =
        (image * params.height + region.top + row) * params.width + region.left + column;
    const T* const first =
        static_cast<const T*>(params.input) + pixel * params.channels + group * size;

    const auto pivot = static_cast<Real>(*first);
    Real sum = 0;
    Real squares = 0;
    for (int channel = 0; channel < size; channel += kWidth) {
      Vector<T, kWidth> values[kStretch];
#pragma unroll
      for (int i = 0; i < kStretch; ++i) {
        values[i] = load_vector<kWidth>(first + min(i, length - 1) * params.channels + channel);
      }
#pragma unroll
      for (int i = 0; i < kStretch * kWidth; ++i) {
        const Real gap = static_cast<Real>(values[i / kWidth][i % kWidth]) - pivot;
        if (i / kWidth < length) {
          sum += gap;
          squares += gap * gap;
        }
      }
    }
    const auto count = static_cast<Real>(length * size);
    this->stretches[(image * params.groups + group) * this->stretch_count() + stretch] = {
        count, pivot + sum / count, squares - sum * sum / count};
  }
};

// A block takes one group of one region.
template <class Real>
__global__ void __launch_bounds__(kMergeThreads) merge_kernel(const Statistics<Real> statistics) {
  using Reduce = cub::BlockReduce<Moments<Real>, kMergeThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const GroupNormParams& params = statistics.params;
  const int region = blockIdx.y;
  for (int64_t work = blockIdx.x; work < params.images * params.groups; work += gridDim.x) {
    const Moments<Real>* const stretches = statistics.stretches + work * statistics.stretch_count();
    Moments<Real> moments;
#pragma unroll 4
    for (int i = statistics.first_stretches[region] + threadIdx.x;
         i < statistics.first_stretches[region + 1]; i += kMergeThreads) {
      moments = moments + stretches[i];
    }
    moments = Reduce(storage).Sum(moments);
    if (threadIdx.x == 0) {
      const int64_t row = work / params.groups * params.region_count + region;
      const Real variance = moments.squares / moments.count + static_cast<Real>(params.epsilon);
      statistics.regions[row * params.groups + work % params.groups] = {moments.mean,
                                                                        1 / sqrt(variance)};
    }
    __syncthreads();
  }
}

template <class T, int kWidth>
struct NormalizeVector : Statistics<OpMath<T>> {
  using Real = OpMath<T>;

  __device__ __forceinline__ void operator()(int64_t pixel, int64_t vector) const {
    const GroupNormParams& params = this->params;
    const Place place(params, pixel);
    const int index = params.region_at(place.row, place.column);
    const int channel = static_cast<int>(vector) * kWidth;
    const int64_t offset = pixel * params.channels + channel;
    Vector<T, kWidth> values{};
    if (index >= 0) {
      values = load_vector<kWidth>(static_cast<const T*>(params.input) + offset);
      const auto weight = load_vector<kWidth>(static_cast<const Real*>(params.weight) + channel);
      const auto bias = load_vector<kWidth>(static_cast<const Real*>(params.bias) + channel);
      const int group = channel / (params.channels / params.groups);
      const Vector<Real, 2> region =
          this->regions[(place.image * params.region_count + index) * params.groups + group];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const Real scaled = (static_cast<Real>(values[i]) - region[0]) * (weight[i] * region[1]);
        values[i] = static_cast<T>(max<Real>(scaled + bias[i], 0));
      }
    }
    store_vector(static_cast<T*>(params.output) + offset, values);
  }
};

}  // namespace

void pack_regions(const Gpu& gpu, const PackParams& params) {
  const void* least_aligned = params.packed;
  for (const void* map : params.maps) {
    if (access_bytes(0, {map}) < kPieceBytes) least_aligned = map;
  }
  dispatch_vector(params.dtype, params.channels, {least_aligned}, [&]<class T>(T, auto width) {
    for_each_in_rows(gpu, params.pixels(), params.channels / width, PackVector<T, width>{params});
  });
}

void normalize_groups(const Gpu& gpu, const GroupNormParams& params) {
  const auto run = [&]<class T>(T, auto width) {
    using Real = OpMath<T>;
    Statistics<Real> statistics{params};
    for (int i = 0; i < params.region_count; ++i) {
      const Region& region = params.regions[i];
      statistics.first_stretches[i + 1] =
          statistics.first_stretches[i] + region.height * ceil_div(region.width, kStretch);
    }
    const int64_t stretches = params.images * statistics.stretch_count();
    const DeviceBuffer<Moments<Real>> moments(stretches * params.groups);
    const DeviceBuffer<Vector<Real, 2>> regions(params.images * params.region_count *
                                                params.groups);
    statistics.stretches = moments.get();
    statistics.regions = regions.get();
    for_each_in_rows(gpu, stretches, params.groups, MeasureStretch<T, width>{statistics});
    launch(merge_kernel<Real>, gpu,
           dim3(blocks_for(params.images * params.groups, 1), params.region_count), kMergeThreads,
           0, statistics);
    for_each_in_rows(gpu, params.pixels(), params.channels / width,
                     NormalizeVector<T, width>{statistics});
  };
  dispatch_vector(params.dtype, params.channels / params.groups,
                  {params.input, params.weight, params.bias}, run);
}

}  // namespace sceneops::detection_ops
