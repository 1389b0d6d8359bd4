// TSDF fusion on CUDA. A warp takes up to 512 cells of one block, 32 at a time.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/grid/cuda/list_blocks.cuh"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

constexpr int kThreads = 128;
constexpr int kChunkCells = 512;

struct ProjectionParams {
  const Camera* camera;
  Lattice lattice;
  Affine* projection;
};

// A camera that is not finite gives a projection through which nothing is seen.
__global__ void project_kernel(const ProjectionParams params) {
  const Affine projection = params.camera->projection(params.lattice);
  bool is_finite = true;
  for (const auto& row : projection.rows) {
    for (const double entry : row) is_finite &= is_finite_number(entry);
  }
  *params.projection = is_finite ? projection : Affine{};
}

// Each lane projects one cell. The warp then updates those cells' channels in memory order: if each
// lane wrote its own cell, every sector would be written once for each channel.
template <class T, int kChannels>
struct IntegrateChunk : IntegrateParams {
  const Affine* projection_on_device;  // Unless it is null, it replaces `projection`.
  int block_chunks;

  __device__ __forceinline__ void operator()(int64_t chunk) const {
    using Real = OpMath<T>;
    __shared__ Update<Real, kChannels> all_updates[kThreads / kWarpSize][kWarpSize];
    auto* const updates = all_updates[warp_index()];
    const auto block = static_cast<int>(block_chunks == 1 ? chunk : chunk / block_chunks);
    if (!volume.is_live(block)) return;
    const BlockProjection<Real> view =
        projection_on_device ? BlockProjection<Real>(volume, *projection_on_device, block)
                             : BlockProjection<Real>(volume, projection, block);
    if (!view.may_intersect_frustum(volume.side(), depth)) return;
    const int begin = static_cast<int>(chunk - int64_t{block} * block_chunks) * kChunkCells;
    const int end = min(begin + kChunkCells, volume.block_cells());
    for (int first = begin; first < end; first += kWarpSize) {
      const int cell = first + lane_index();
      int z = cell;
      const int x = volume.grid_dim.divmod(z);
      const int y = volume.grid_dim.divmod(z);
      const auto observation = observe(view, x, y, z);
      const bool is_observed = observation.is_observed && cell < end;
      const unsigned observed = ballot(is_observed);
      if (observed == 0) continue;
      if (is_observed) {
        const auto weight = static_cast<Real>(value_at<T>(block, cell, kWeightChannel));
        const auto own = update<kChannels>(observation, weight);
        updates[lane_index()] = own;
        if (kChannels == kPlainChannels && own.rate == 1) mark_uncoloured<T, Real>(block, cell);
      }
      __syncwarp();
      const auto for_each_value = [&](const auto& use) {
#pragma unroll
        for (int turn = 0; turn < kChannels; ++turn) {
          const int owner = (turn * kWarpSize + lane_index()) / kChannels;
          const int channel = (turn * kWarpSize + lane_index()) % kChannels;
          if (has_bit(observed, owner))
            use(turn, owner, channel, value_at<T>(block, first + owner, channel));
        }
      };
      T olds[kChannels];
      for_each_value([&](int turn, int, int, const T& value) { olds[turn] = value; });
      for_each_value([&](int turn, int owner, int channel, T& value) {
        value = static_cast<T>(updates[owner].applied(channel, static_cast<Real>(olds[turn])));
      });
      __syncwarp();
    }
  }
};

}  // namespace

void integrate(const Gpu& gpu, const IntegrateParams& params, const Camera* camera) {
  const DeviceBuffer<Affine> buffer(camera ? 1 : 0);
  Affine* const projection = camera ? buffer.get() : nullptr;
  if (camera)
    launch(project_kernel, gpu, 1, 1, 0, ProjectionParams{camera, params.volume, projection});
  const int block_chunks = ceil_div(params.volume.block_cells(), kChunkCells);
  const int64_t chunks = int64_t{params.volume.table.capacity} * block_chunks;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    const auto run = [&](const auto& step) { for_each_item_by_warp<kThreads>(gpu, chunks, step); };
    params.color.data ? run(IntegrateChunk<T, kColouredChannels>{params, projection, block_chunks})
                      : run(IntegrateChunk<T, kPlainChannels>{params, projection, block_chunks});
  });
}

void find_depth_boxes(const Gpu& gpu, const DepthBoxesParams& params) {
  for_each_item<kThreads>(gpu, params.count(), params);
}

int list_blocks(const Gpu& gpu, const DepthBoxesParams& boxes, const BlockList& list) {
  return listing::run(gpu, boxes, list);
}

}  // namespace sceneops::grid_ops
