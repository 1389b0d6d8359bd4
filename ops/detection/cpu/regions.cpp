#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {
namespace {

// Where a row of a region starts in the packed map, in elements.
int64_t row_start(const Packing& packing, int64_t image, const Region& region, int64_t row) {
  return ((image * packing.height + region.top + row) * packing.width + region.left) *
         packing.channels;
}

// Unlike for_each_item, it shares even a few long rows among the threads.
template <class Use>
void for_each_row(int64_t rows, int64_t row_cost, Use use) {
  parallel_ranges(rows, row_cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) use(row);
  });
}

// Calls use(offset) for each pixel in one row of a region.
template <class Use>
void for_each_pixel(const Packing& packing, int64_t image, const Region& region, int64_t row,
                    Use use) {
  const int64_t start = row_start(packing, image, region, row);
  for (int64_t column = 0; column < region.width; ++column) use(start + column * packing.channels);
}

// Each group's mean of term(value, channel), repeated for its channels. Rows are summed apart, so
// that the threads do not change the result.
template <class T, class Term>
std::vector<T> group_means(const GroupNormParams& params, int64_t image, const Region& region,
                           Term term) {
  const int64_t channels = params.channels;
  const auto* const input = static_cast<const T*>(params.input);
  std::vector<T> sums(region.height * channels);
  for_each_row(region.height, region.width * channels, [&](int64_t row) {
    T* const sum = sums.data() + row * channels;
    for_each_pixel(params, image, region, row, [&](int64_t pixel) {
      for (int64_t i = 0; i < channels; ++i) sum[i] += term(input[pixel + i], i);
    });
  });
  const int64_t size = channels / params.groups;
  const auto count = static_cast<double>(size * region.height * region.width);
  std::vector<T> means(channels);
  for (int64_t first = 0; first < channels; first += size) {
    double total = 0;
    for (int64_t row = 0; row < region.height; ++row) {
      for (int64_t i = first; i < first + size; ++i) total += sums[row * channels + i];
    }
    std::fill_n(means.begin() + first, size, static_cast<T>(total / count));
  }
  return means;
}

template <class T>
void normalize_region(const GroupNormParams& params, int64_t image, const Region& region) {
  const std::vector<T> means =
      group_means<T>(params, image, region, [](T value, int64_t /*channel*/) { return value; });
  std::vector<T> scales = group_means<T>(params, image, region, [&](T value, int64_t channel) {
    return (value - means[channel]) * (value - means[channel]);
  });
  const int64_t channels = params.channels;
  for (int64_t i = 0; i < channels; ++i) {
    scales[i] = static_cast<const T*>(params.weight)[i] /
                std::sqrt(scales[i] + static_cast<T>(params.epsilon));
  }
  const auto* const input = static_cast<const T*>(params.input);
  const auto* const bias = static_cast<const T*>(params.bias);
  auto* const output = static_cast<T*>(params.output);
  for_each_row(region.height, region.width * channels, [&](int64_t row) {
    for_each_pixel(params, image, region, row, [&](int64_t pixel) {
      for (int64_t i = 0; i < channels; ++i) {
        output[pixel + i] = max<T>((input[pixel + i] - means[i]) * scales[i] + bias[i], 0);
      }
    });
  });
}

}  // namespace

void pack_regions(Cpu /*cpu*/, const PackParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    auto* const packed = static_cast<T*>(params.packed);
    auto* const residual = static_cast<T*>(params.residual);
    std::fill_n(packed, params.pixels() * params.channels, T{0});
    std::fill_n(residual, params.pixels() * params.channels, static_cast<T>(params.lowest));
    // Backwards, so that where regions overlap the first one shows, as on CUDA.
    for (int i = params.region_count - 1; i >= 0; --i) {
      const Region& region = params.regions[i];
      const int64_t length = int64_t{region.width} * params.channels;
      for_each_row(params.images * region.height, length, [&](int64_t row) {
        const int64_t start = row_start(params, row / region.height, region, row % region.height);
        std::copy_n(static_cast<const T*>(params.maps[i]) + row * length, length, packed + start);
        std::fill_n(residual + start, length, T{0});
      });
    }
  });
}

void normalize_groups(Cpu /*cpu*/, const GroupNormParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    parallel_zero(params.output, params.pixels() * params.channels * int64_t{sizeof(T)});
    for (int64_t image = 0; image < params.images; ++image) {
      for (int i = params.region_count - 1; i >= 0; --i) {
        normalize_region<T>(params, image, params.regions[i]);
      }
    }
  });
}

}  // namespace sceneops::detection_ops
