#include "ops/common/cpu/parallel.h"
#include "ops/correlation/decoder/feature_kernels.h"
#include "ops/correlation/decoder/flow_kernels.h"
#include "ops/correlation/decoder/matching_kernels.h"

namespace sceneops::correlation_ops {
namespace {

struct LoneThread {
  static constexpr int kLanes = 1;

  static int lane() { return 0; }
  static auto sum(auto value) { return value; }
  static auto max(auto value) { return value; }
};

// Calls step(plane, y, x) for each pixel.
void for_each_pixel(int64_t planes, const NchwSizes& sizes, int64_t pixel_cost, const auto& step) {
  parallel_ranges(planes * sizes.height, sizes.width * pixel_cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto y = static_cast<int>(row % sizes.height);
      for (int x = 0; x < sizes.width; ++x) step(row / sizes.height, y, x);
    }
  });
}

}  // namespace

void write_sums(Cpu cpu, const SumSlicesParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&](auto width) {
      const SumSlices<T, T, width> step{params};
      const int64_t packs = params.sizes.channels / width;
      for_each_item(cpu, params.pixels(), packs * kMaxSlices, [&](int64_t pixel) {
        for (int64_t pack = 0; pack < packs; ++pack) step(pixel, pack);
      });
    });
  });
}

void sum_chunks(Cpu cpu, const ChunkSumsParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&](auto width) {
      const SumChunk<T, width, LoneThread> step{params};
      for_each_item(cpu, step.items(), ChunkSumsParams::kChunk, step);
    });
  });
}

void write_unit_features(Cpu /*cpu*/, const UnitFeaturesParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&](auto width) {
      for_each_pixel(params.sizes.images, params.sizes, 8 * params.sizes.channels,
                     WriteUnitFeature<T, width, LoneThread>{params});
    });
  });
}

void write_gains(Cpu /*cpu*/, const UnitFeaturesParams& params, int64_t reach) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&](auto width) {
      for_each_pixel(params.sizes.images / 2, params.sizes, 64 * params.sizes.channels,
                     WriteGains<T, width, LoneThread>{{params}, reach});
    });
  });
}

void write_thumbnails(Cpu /*cpu*/, const ThumbnailParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_pixel(params.sizes.images, params.sizes, /*pixel_cost=*/128,
                   WriteThumbnail<T>{params});
  });
}

void write_matches(Cpu cpu, const MatchParams& params) {
  const int64_t images = params.sizes.images;
  const int64_t cells = params.cells();
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, images * params.bands() * cells, /*item_cost=*/512, SumBand<T>{params});
    for_each_pixel(images, params.sizes, params.bands(), SumColumn<T, LoneThread>{params});
    for_each_pixel(images, params.sizes, 16 * cells, WriteMatch<T, LoneThread>{params});
  });
}

void write_update(Cpu cpu, const UpdateParams& params) {
  const int64_t images = params.sizes.images;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, images * params.blocks(), /*item_cost=*/256, WriteSample<T>{params});
    for_each_pixel(images, params.sizes, 64 * params.blocks(), WriteFit<T, LoneThread>{params});
  });
}

template <class Params>
void write_flow(Cpu /*cpu*/, const Params& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_pixel(params.planes(), params.sizes, /*pixel_cost=*/32, WriteFlow<T, Params>{params});
  });
}

template void write_flow(Cpu cpu, const HighPassParams& params);
template void write_flow(Cpu cpu, const ResizeFlowParams& params);
template void write_flow(Cpu cpu, const UpsampleFlowParams& params);
template void write_flow(Cpu cpu, const ConvexParams& params);
template void write_flow(Cpu cpu, const CueParams& params);
template void write_flow(Cpu cpu, const PropagateParams& params);

}  // namespace sceneops::correlation_ops
