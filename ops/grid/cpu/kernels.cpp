// Lookup and interpolation on the CPU: splits the points among threads, for the loops of loops.h.

#include "ops/grid/kernels.h"

#include <algorithm>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/cpu/loops.h"

namespace sceneops::grid_ops {
namespace {

constexpr int64_t kLookupCost = 64;

Loops loops_of(const Field& field) {
  return for_simd_level([&](auto level) { return loops_for<level.value>(field.dtype); });
}

}  // namespace

void locate(Cpu /*cpu*/, const LocateParams& params) {
  dispatch_key_type(params.table, [&]<class Coordinate>(Coordinate) {
    const BlockMap<Coordinate> map(params.table);
    parallel_ranges(params.points.count, kLookupCost, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) params.locate(map, point);
    });
  });
}

void interpolate(Cpu /*cpu*/, const InterpolateParams& params) {
  const Loops loops = loops_of(params.field);
  parallel_ranges(params.points.count, kLookupCost + params.field.channels,
                  [&](int64_t begin, int64_t end) { loops.interpolate(params, begin, end); });
}

void blend(Cpu /*cpu*/, const BlendParams& params) {
  const Loops loops = loops_of(params.field);
  const int64_t cost = kLookupCost + params.field.channels;
  if (params.slopes || params.reads_field()) {
    const auto loop = params.slopes ? loops.apply_slopes : loops.gather;
    parallel_ranges(params.points.count, cost,
                    [&](int64_t begin, int64_t end) { loop(params, begin, end); });
  }
  if (!params.grad_field) return;
  constexpr int64_t kMinCostPerThread = 1 << 16;
  const auto owners = static_cast<int>(
      std::clamp<int64_t>(params.points.count * cost / kMinCostPerThread, 1, thread_count()));
  parallel_for(owners, 1, [&](int64_t begin, int64_t end) {
    for (int64_t owner = begin; owner < end; ++owner) {
      loops.scatter(params, static_cast<int>(owner), owners);
    }
  });
}

}  // namespace sceneops::grid_ops
