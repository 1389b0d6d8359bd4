// Shares the two products among the threads.

#include <algorithm>
#include <memory>
#include <new>

#include "ops/common/cpu/parallel.h"
#include "ops/sparse/cpu/products.h"

namespace sceneops::sparse_ops {
namespace {

// Uninitialised, and aligned so that no vector straddles two cache lines.
template <class T>
auto aligned_array(int64_t count) {
  static constexpr std::align_val_t kLine{64};
  const auto release = [](T* values) { ::operator delete(values, kLine); };
  return std::unique_ptr<T, decltype(release)>(
      static_cast<T*>(::operator new(count * sizeof(T), kLine)), release);
}

template <class T, int64_t kLanes>
auto pack_weight(const ConvParams& params) {
  const int64_t taps = params.map.taps;
  const int64_t depth = params.in_channels;
  const int64_t vectors = ceil_div(params.out_channels, kLanes);
  auto packed = aligned_array<T>(taps * vectors * depth * kLanes);
  parallel_ranges(taps * vectors, depth * kLanes, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      T* const target = packed.get() + panel * depth * kLanes;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const int64_t out = panel % vectors * kLanes + lane;
        const int64_t start = (out * taps + panel / vectors) * depth;
        for (int64_t in = 0; in < depth; ++in) {
          target[in * kLanes + lane] =
              out < params.out_channels ? static_cast<const T*>(params.weight)[start + in] : 0;
        }
      }
    }
  });
  return packed;
}

// Calls run(T{}, Products{}) for the dtype and this processor.
template <class Run>
void dispatch_products(Dtype dtype, const Run& run) {
  dispatch_opmath(dtype, [&]<class T>(T value) {
    for_simd_level([&](auto level) { run(value, cpu::Products<decltype(level)::value, T>()); });
  });
}

// Of one row and tap, in vector operations.
int64_t pair_cost(const Product& product) {
  return 1 + product.in_channels * product.out_channels / 16;
}

// It depends on the sizes alone, so that the order of the sums does too.
int64_t part_count(int64_t rows, int64_t weight_size) {
  constexpr int64_t kPartRows = 2048;
  constexpr int64_t kMostValues = 1 << 22;
  return max<int64_t>(min(rows / kPartRows, kMostValues / weight_size), 1);
}

}  // namespace

void convolve(Cpu /*cpu*/, const ConvParams& params) {
  dispatch_products(params.dtype, [&]<class T, class Products>(T, Products) {
    const auto packed = pack_weight<T, Products::kLanes>(params);
    const int64_t tiles = ceil_div(params.map.rows, cpu::kTileRows);
    const auto tile_rows = min<int64_t>(params.map.rows, cpu::kTileRows);
    share_items(tiles, tile_rows * params.map.taps * pair_cost(params), [&](const auto& take) {
      const auto sums =
          aligned_array<T>(tile_rows * round_up(params.out_channels, Products::kLanes));
      for (int64_t tile = take(); tile < tiles; tile = take()) {
        Products::convolve_tile(params, packed.get(), tile, sums.get());
      }
    });
  });
}

void weight_gradient(Cpu /*cpu*/, const WeightGradientParams& params) {
  dispatch_products(params.dtype, [&]<class T, class Products>(T, Products) {
    const int64_t taps = params.map.taps;
    const int64_t size = params.out_channels * taps * params.in_channels;
    const int64_t count = part_count(params.map.rows, size);
    const auto sums = aligned_array<T>(count * size);
    parallel_zero(sums.get(), count * size * sizeof(T));
    const cpu::GradientParts parts{params, count, sums.get()};
    const int64_t items = count * taps;
    share_items(items, parts.first_row(1) * pair_cost(params), [&](const auto& take) {
      for (int64_t item = take(); item < items; item = take()) {
        Products::add_weight_gradient(parts, item / taps, item % taps);
      }
    });
    parallel_ranges(size, count, [&](int64_t begin, int64_t end) {
      T* const total = static_cast<T*>(params.grad_weight);
      std::copy(sums.get() + begin, sums.get() + end, total + begin);
      for (int64_t part = 1; part < count; ++part) {
        for (int64_t i = begin; i < end; ++i) total[i] += sums.get()[part * size + i];
      }
    });
  });
}

}  // namespace sceneops::sparse_ops
