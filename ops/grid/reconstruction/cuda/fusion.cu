#include "ops/common/cuda/vector.cuh"
#include "ops/grid/reconstruction/cuda/each.cuh"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction::cuda {
namespace {

// The cells of one block that a warp takes.
constexpr int kChunkCells = 512;

struct ProjectJob {
  const Camera* camera;
  Lattice lattice;
  Affine* projection;
};

__global__ void project_kernel(const ProjectJob job) {
  const Affine projection = job.camera->projection(job.lattice);
  bool is_finite = true;
  for (const auto& row : projection.rows) {
    for (const double entry : row) is_finite &= is_finite_number(entry);
  }
  *job.projection = is_finite ? projection : Affine{};
}

struct ChunksJob : FusionJob {
  const Affine* projection_on_device;
  int block_chunks;
};

// A lane sights a cell. The warp then goes through those cells' channels in memory order: if each
// lane wrote its own cell, every sector would be written once for each channel.
template <class T, int kChannels>
__global__ void __launch_bounds__(kItemThreads) fuse_kernel(const Items<ChunksJob> items) {
  using Real = OpMath<T>;
  using Update = FusionJob::Update<Real, kChannels>;
  __shared__ Update all_updates[kItemWarps][kWarpSize];
  Update* const updates = all_updates[warp_index()];
  const ChunksJob& job = items.job;
  items.by_warp([&](int64_t chunk) {
    const auto block = static_cast<int>(job.block_chunks == 1 ? chunk : chunk / job.block_chunks);
    if (!job.volume.is_live(block)) return;
    const BlockView<Real> view = job.projection_on_device
                                     ? BlockView<Real>(job.volume, *job.projection_on_device, block)
                                     : BlockView<Real>(job.volume, job.projection, block);
    if (!view.may_be_seen(job.volume.side(), job.depth)) return;
    const int begin = static_cast<int>(chunk - int64_t{block} * job.block_chunks) * kChunkCells;
    const int end = min(begin + kChunkCells, job.volume.block_cells());
    for (int first = begin; first < end; first += kWarpSize) {
      const int cell = first + lane_index();
      int z = cell;
      const int x = job.volume.grid_dim.divmod(z);
      const int y = job.volume.grid_dim.divmod(z);
      const auto sighting = job.sight(view, x, y, z);
      const bool is_seen = sighting.is_seen && cell < end;
      const unsigned seen = ballot(is_seen);
      if (seen == 0) continue;
      if (is_seen) {
        const auto weight = static_cast<Real>(job.value_at<T>(block, cell, kWeightChannel));
        const Update update = job.update<kChannels>(sighting, weight);
        updates[lane_index()] = update;
        if (kChannels == kPlainChannels && update.share == 1)
          job.mark_uncoloured<T, Real>(block, cell);
      }
      __syncwarp();
      const auto for_each_value = [&](const auto& use) {
#pragma unroll
        for (int turn = 0; turn < kChannels; ++turn) {
          const int owner = (turn * kWarpSize + lane_index()) / kChannels;
          const int channel = (turn * kWarpSize + lane_index()) % kChannels;
          if (has_bit(seen, owner))
            use(turn, owner, channel, job.value_at<T>(block, first + owner, channel));
        }
      };
      T olds[kChannels];
      for_each_value([&](int turn, int, int, const T& value) { olds[turn] = value; });
      for_each_value([&](int turn, int owner, int channel, T& value) {
        value = static_cast<T>(updates[owner].applied(channel, static_cast<Real>(olds[turn])));
      });
      __syncwarp();
    }
  });
}

}  // namespace

cudaError_t launch_project(const Gpu& gpu, const Camera* camera, const Lattice& lattice,
                           Affine* projection) {
  return launch(project_kernel, gpu, 1, 1, 0, ProjectJob{camera, lattice, projection});
}

cudaError_t launch_fuse(const Gpu& gpu, const FusionJob& job, const Affine* projection) {
  const ChunksJob chunks{job, projection, ceil_div(job.volume.block_cells(), kChunkCells)};
  return dispatch_dtype(job.dtype, [&]<class T>(T) {
    return launch_by_warp(
        job.color.data ? fuse_kernel<T, kColouredChannels> : fuse_kernel<T, kPlainChannels>, gpu,
        chunks, int64_t{job.volume.table.capacity} * chunks.block_chunks);
  });
}

cudaError_t launch_cover(const Gpu& gpu, const CoverJob& job) {
  return launch_by_thread(each_kernel<double, CoverJob>, gpu, job,
                          int64_t{job.depth.height} * job.depth.width);
}

}  // namespace sceneops::grid_ops::reconstruction::cuda
