#include "ops/grid/kernels.h"

#include "ops/common/cpu/parallel.h"
#include "ops/grid/cpu/loops.h"

namespace sceneops::grid_ops {
namespace cpu {
namespace {

constexpr int64_t kSiteCost = 64;

Loops loops_of(const Field& field) {
  return for_simd_level([&](auto level) { return loops_for<level.value>(field.dtype); });
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::locate(c10::Device /*device*/, const LocateJob& job) {
  with_coordinate(job.table, [&]<class Coordinate>(Coordinate) {
    const BlockMap<Coordinate> map(job.table);
    parallel_ranges(job.points.count, cpu::kSiteCost, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) job.locate(map, point);
    });
  });
}

template <>
void CpuKernels::interpolate(c10::Device /*device*/, const InterpolateJob& job) {
  const cpu::Loops loops = cpu::loops_of(job.field);
  parallel_ranges(job.points.count, cpu::kSiteCost + job.field.channels,
                  [&](int64_t begin, int64_t end) { loops.interpolate(job, begin, end); });
}

template <>
void CpuKernels::blend(c10::Device /*device*/, const BlendJob& job) {
  const cpu::Loops loops = cpu::loops_of(job.field);
  const int64_t cost = cpu::kSiteCost + job.field.channels;
  if (job.slopes || job.reads_field()) {
    const auto loop = job.slopes ? loops.follow_slopes : loops.gather;
    parallel_ranges(job.points.count, cost,
                    [&](int64_t begin, int64_t end) { loop(job, begin, end); });
  }
  if (!job.grad_field) return;
  constexpr int64_t kLeastCostEach = 1 << 16;
  const auto owners = static_cast<int>(
      std::clamp<int64_t>(job.points.count * cost / kLeastCostEach, 1, thread_count()));
  parallel_for(owners, 1, [&](int64_t begin, int64_t end) {
    for (int64_t owner = begin; owner < end; ++owner) {
      loops.scatter(job, static_cast<int>(owner), owners);
    }
  });
}

}  // namespace sceneops::grid_ops
