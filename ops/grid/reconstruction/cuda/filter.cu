// A thread block takes a tile and a group of channels. A thread owns one channel of a column of
// cells along z, and adds each plane to the sums that its window reaches.

#include "ops/common/cuda/warp.cuh"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction::cuda {
namespace {

constexpr int kMostGroupChannels = 8;
constexpr int kMostFilterThreads = kTileSide * kTileSide * kMostGroupChannels;
constexpr int64_t kAbsent = -1;

struct GroupsJob : FilterJob {
  int group_channels;
  int64_t groups;
  int64_t items;
  Divider by_group_channels;
  Divider by_tile_side;
  Divider by_plane_side;
};

template <class Real>
struct FilterMemory {
  int64_t* offsets;  // Of each of the plane's cells in the input, were its z zero.
  Real* plane;
  Real* along_x;
  Real* taps;

  __device__ __forceinline__ explicit FilterMemory(const GroupsJob& job)
      : offsets(dynamic_shared<int64_t>()),
        plane(reinterpret_cast<Real*>(offsets + job.plane_side() * job.plane_side())),
        along_x(plane + job.plane_side() * job.plane_side() * job.group_channels),
        taps(along_x + job.plane_side() * job.tile_side() * job.group_channels) {}

  static int bytes(const FilterJob& job, int group_channels) {
    const int side = job.plane_side();
    const int reals = side * (side + job.tile_side()) * group_channels + job.window;
    return static_cast<int>(side * side * sizeof(int64_t) + reals * sizeof(Real));
  }
};

__device__ __forceinline__ void find_offsets(const GroupsJob& job, const Tile& tile, int blocks_z,
                                             int64_t* offsets) {
  const BlockFinder finder(job.volume);
  const BlockPlace place = job.volume.place_of(tile.block);
  for (int cell = threadIdx.x; cell < job.plane_side() * job.plane_side(); cell += blockDim.x) {
    int row = cell;
    const FilterJob::Reach x = job.reach(tile, 0, job.by_plane_side.divmod(row));
    const FilterJob::Reach y = job.reach(tile, 1, row);
    const int block = finder.find(place.moved(x.blocks, y.blocks, blocks_z));
    offsets[cell] = block == kNoIndex ? kAbsent : job.offset_of(block, x.cell, y.cell, 0);
  }
}

// A thread takes every `stride`th cell, and has several loads under way before it stores.
template <class Real>
__device__ __forceinline__ void load_plane(const FilterMemory<Real>& memory, const Real* inputs,
                                           int cells, int first, int stride, int group, int lane) {
  constexpr int kLoads = 4;
  for (int start = 0; start < cells; start += kLoads * stride) {
    Real values[kLoads] = {};
    const auto for_each_cell = [&](const auto& use) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int cell = start + i * stride + first;
        if (start + i * stride < cells && cell < cells) use(values[i], cell);
      }
    };
    for_each_cell([&](Real& value, int cell) {
      const int64_t offset = memory.offsets[cell];
      if (offset != kAbsent) value = inputs[offset];
    });
    for_each_cell([&](Real value, int cell) { memory.plane[cell * group + lane] = value; });
  }
}

// With kWindow, tiles have their full side, and the sums are only those that the next plane
// reaches: each moves on a place with every plane, and leaves finished. Without, there is one for
// each z.
template <class Real, bool kIsSeparable, int kWindow>
__global__ void __launch_bounds__(kMostFilterThreads, 2) filter_kernel(const GroupsJob job) {
  constexpr bool kIsFixed = kWindow > 0;
  constexpr int kSums = kIsFixed ? kWindow : kTileSide;
  const FilterMemory<Real> memory(job);
  const int window = kIsFixed ? kWindow : job.window;
  const int side = kIsFixed ? kTileSide : job.tile_side();
  const int width = side + window - 1;
  const int group = job.group_channels;
  int column = threadIdx.x;
  const int lane = job.by_group_channels.divmod(column);
  int y = column;
  const int x = job.by_tile_side.divmod(y);
  if constexpr (kIsSeparable && !kIsFixed) {
    for (int i = threadIdx.x; i < window; i += blockDim.x) memory.taps[i] = job.taps[i].as<Real>();
  }
  const auto tap = [&](int i) { return kIsFixed ? job.taps[i].as<Real>() : memory.taps[i]; };
  const auto dot = [&](const Real* values, int stride) {
    Real sum = 0;
    for (int i = 0; i < window; ++i) sum += tap(i) * values[i * stride];
    return sum;
  };

  for (int64_t item = blockIdx.x; item < job.items; item += gridDim.x) {
    const int64_t number = job.groups == 1 ? item : item / job.groups;
    const auto block =
        static_cast<int>(job.block_tiles() == 1 ? number : number / job.block_tiles());
    const Tile tile =
        job.tile_of(block, static_cast<int>(number - int64_t{block} * job.block_tiles()));
    const int64_t own_channel = (item - number * job.groups) * group + lane;
    const int64_t channel = min(own_channel, job.channels - 1);
    const int64_t layer_values = job.offset_of(0, 0, 0, 1);
    const int layers =
        x < tile.size[0] && y < tile.size[1] && own_channel == channel ? tile.size[2] : 0;
    Real* const outputs = static_cast<Real*>(job.outputs) + channel +
                          job.offset_of(block, tile.start[0] + x, tile.start[1] + y, tile.start[2]);
    if (!job.volume.is_live(block)) {
      for (int layer = 0; layer < layers; ++layer) outputs[layer * layer_values] = 0;
      continue;
    }

    const Real* const weights = static_cast<const Real*>(job.weights) + channel;
    constexpr int kHeld = kIsSeparable ? 0 : kWindow * kWindow * kWindow;
    Real held_weights[max(kHeld, 1)];
    if constexpr (kHeld > 0) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held_weights[i] = weights[i * job.channels];
    }
    Real sums[kSums] = {};

    for (int plane = 0; plane < tile.size[2] + window - 1; ++plane) {
      const FilterJob::Reach z = job.reach(tile, 2, plane);
      if (plane == 0 || z.cell == 0) find_offsets(job, tile, z.blocks, memory.offsets);
      __syncthreads();
      const Real* const inputs =
          static_cast<const Real*>(job.inputs) + z.cell * layer_values + channel;
      load_plane(memory, inputs, width * width, column, side * side, group, lane);
      __syncthreads();

      // The z in the window at which a sum sees this plane.
      const auto depth_of = [&](int sum) { return kIsFixed ? sum : plane - sum; };
      if constexpr (kIsSeparable) {
        for (int row = y; row < width; row += side) {
          memory.along_x[(row * side + x) * group + lane] =
              dot(memory.plane + (row * width + x) * group + lane, group);
        }
        __syncthreads();
        const Real value = dot(memory.along_x + threadIdx.x, side * group);
#pragma unroll
        for (int sum = 0; sum < kSums; ++sum) {
          if (is_inside(depth_of(sum), window)) sums[sum] += tap(depth_of(sum)) * value;
        }
      } else {
#pragma unroll
        for (int sum = 0; sum < kSums; ++sum) {
          if (!is_inside(depth_of(sum), window)) continue;
          for (int i = 0, term = depth_of(sum) * window * window; i < window; ++i) {
            const Real* const values = memory.plane + ((y + i) * width + x) * group + lane;
            for (int j = 0; j < window; ++j, ++term) {
              sums[sum] += (kIsFixed ? held_weights[term] : weights[term * job.channels]) *
                           values[j * group];
            }
          }
        }
      }

      if constexpr (kIsFixed) {
        const int finished = plane - (kWindow - 1);
        if (is_inside(finished, layers)) outputs[finished * layer_values] = sums[kSums - 1];
#pragma unroll
        for (int sum = kSums - 1; sum >= 0; --sum) sums[sum] = sum > 0 ? sums[sum - 1] : 0;
      }
    }

    if constexpr (!kIsFixed) {
#pragma unroll
      for (int layer = 0; layer < kTileSide; ++layer) {
        if (layer < layers) outputs[layer * layer_values] = sums[layer];
      }
    }
  }
}

template <class Real>
auto kernel_for(const FilterJob& job) {
  if constexpr (std::is_same_v<Real, float>) {
    const int fixed = job.tile_side() == kTileSide ? job.window : 0;
    if (fixed == 3)
      return job.weights ? filter_kernel<Real, false, 3> : filter_kernel<Real, true, 3>;
    if (fixed == 5 && !job.weights) return filter_kernel<Real, true, 5>;
    if (fixed == 7 && !job.weights) return filter_kernel<Real, true, 7>;
  }
  return job.weights ? filter_kernel<Real, false, 0> : filter_kernel<Real, true, 0>;
}

template <class Real>
cudaError_t launch_groups(const Gpu& gpu, const FilterJob& job) {
  const int side = job.tile_side();
  auto most = static_cast<int>(min<int64_t>(job.channels, kMostFilterThreads / (side * side)));
  while (most > 1 && FilterMemory<Real>::bytes(job, most) > kDefaultSharedBytes) most /= 2;
  const int64_t groups = ceil_div(job.channels, most);
  const auto channels = static_cast<int>(ceil_div(job.channels, groups));
  const int64_t items = groups * job.block_tiles() * job.volume.table.capacity;
  const GroupsJob grouped{
      job, channels, groups, items, Divider(channels), Divider(side), Divider(job.plane_side())};
  return launch(kernel_for<Real>(job), gpu, blocks_for(items, 1), side * side * channels,
                FilterMemory<Real>::bytes(job, channels), grouped);
}

}  // namespace

cudaError_t launch_filter(const Gpu& gpu, const FilterJob& job) {
  return job.is_double ? launch_groups<double>(gpu, job) : launch_groups<float>(gpu, job);
}

}  // namespace sceneops::grid_ops::reconstruction::cuda
