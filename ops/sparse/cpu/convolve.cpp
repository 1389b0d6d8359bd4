// Shares the two products among the threads.

#include <atomic>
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

// Calls work(take) on each thread. take() gives the next free item, which is `count` or more at the
// end: the items' costs differ with the number of neighbours.
template <class Work>
void share_items(int64_t count, int64_t item_cost, const Work& work) {
  std::atomic<int64_t> next = 0;
  parallel_ranges(count, item_cost, [&](int64_t, int64_t) { work([&] { return next++; }); });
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

void weight_gradient_parts(Cpu /*cpu*/, const WeightGradientParams& params) {
  dispatch_products(params.dtype, [&]<class T, class Products>(T, Products) {
    const int64_t taps = params.map.taps;
    const int64_t items = params.part_count * taps;
    share_items(items, params.first_row(1) * pair_cost(params), [&](const auto& take) {
      for (int64_t item = take(); item < items; item = take()) {
        Products::add_weight_gradient(params, item / taps, item % taps);
      }
    });
  });
}

}  // namespace sceneops::sparse_ops
