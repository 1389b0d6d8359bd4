// Shares the lookup's work among the threads.

#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/lookup/cpu/tiles.h"

namespace sceneops::lookup_ops {
namespace {

template <class T>
void look_up_tiles(const LookupParams& params) {
  const int plane = params.height * params.width;
  const int64_t tiles = ceil_div(plane, cpu::kTilePixels);
  const int64_t scores = int64_t{params.window_scores()} * cpu::kTilePixels;
  const int64_t cost = scores * params.levels.count * (4 + params.channels / 8);
  const auto look_up_tile =
      for_simd_level([](auto level) { return &cpu::Tiles<decltype(level)::value, T>::look_up; });
  parallel_ranges(params.images * tiles, cost, [&](int64_t begin, int64_t end) {
    std::vector<OpMath<T>> buffer(scores);
    for (int64_t tile = begin; tile < end; ++tile) {
      const auto first = static_cast<int>(tile % tiles * cpu::kTilePixels);
      look_up_tile(params, tile / tiles, {first, min(first + cpu::kTilePixels, plane)},
                   buffer.data());
    }
  });
}

}  // namespace

void look_up(Cpu /*cpu*/, const LookupParams& params) {
  if (params.dtype == Dtype::kFloat16) return look_up_tiles<Float16>(params);
  if (params.dtype == Dtype::kBFloat16) return look_up_tiles<BFloat16>(params);
  dispatch_opmath(params.dtype, [&]<class T>(T) { look_up_tiles<T>(params); });
}

void spread(Cpu cpu, const SpreadParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const SpreadColumn<T> step{params};
    for_each_item(cpu, step.items(), 8 * params.score_rows(), step);
  });
}

void feature_gradients(Cpu /*cpu*/, const FeatureGradients& params) {
  // One thread has all of a pyramid's sums for some channels, so they have a fixed order. Slices
  // start at whole vectors, so their number does not change which products are vectorised.
  constexpr int kLeastSlice = 16;
  const int64_t pyramids = params.images * (params.levels.is_stereo ? params.height : 1);
  const auto wanted = static_cast<int>(ceil_div<int64_t>(thread_count(), pyramids));
  const int slice = round_up(ceil_div(params.channels, wanted), kLeastSlice);
  const int slices = ceil_div(params.channels, slice);
  const int64_t cost = params.pixels() / pyramids * params.window_scores() * slice;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const auto add =
        for_simd_level([](auto level) { return &cpu::Gradients<decltype(level)::value, T>::add; });
    parallel_ranges(pyramids * slices, cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int first = static_cast<int>(item % slices) * slice;
        add(params, item / slices, {first, min(first + slice, params.channels)});
      }
    });
  });
}

void pool(Cpu cpu, const PoolParams& params) {
  const auto run = [&](const auto& step) {
    for_each_item(cpu, step.items(), 8 * params.channels,
                  [&](int64_t item) { step(item, 0, params.channels); });
  };
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    params.grad_map == nullptr ? run(PoolPlace<T>{params}) : run(UnpoolPixel<T>{params});
  });
}

}  // namespace sceneops::lookup_ops
