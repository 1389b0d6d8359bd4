// The filters on CUDA. A thread block takes a tile and a group of channels, and stages the tile and
// its halo in shared memory, one z plane at a time. A thread owns one channel of a column of cells
// along z, and adds each plane to the sums whose windows contain it.

#include "ops/common/cuda/warp.cuh"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

constexpr int kMaxGroupChannels = 8;
constexpr int kMaxFilterThreads = kTileSide * kTileSide * kMaxGroupChannels;
constexpr int64_t kAbsent = -1;

struct GroupedFilterParams : FilterParams {
  int group_channels;
  int64_t groups;
  int64_t items;
  Divider by_group_channels;
  Divider by_tile_side;
  Divider by_plane_side;
};

template <class Real>
struct FilterMemory {
  int64_t* offsets;  // Where each cell of the plane lies in the input, for z = 0.
  Real* plane;
  Real* along_x;
  Real* taps;

  __device__ __forceinline__ explicit FilterMemory(const GroupedFilterParams& params)
      : offsets(dynamic_shared<int64_t>()),
        plane(reinterpret_cast<Real*>(offsets + params.plane_side() * params.plane_side())),
        along_x(plane + params.plane_side() * params.plane_side() * params.group_channels),
        taps(along_x + params.plane_side() * params.tile_side() * params.group_channels) {}

  static int bytes(const FilterParams& params, int group_channels) {
    const int side = params.plane_side();
    const int reals = side * (side + params.tile_side()) * group_channels + params.window;
    return static_cast<int>(side * side * sizeof(int64_t) + reals * sizeof(Real));
  }
};

__device__ __forceinline__ void find_offsets(const GroupedFilterParams& params, const Tile& tile,
                                             int blocks_z, int64_t* offsets) {
  const BlockFinder finder(params.volume);
  const BlockCoord coord = params.volume.coord_of(tile.block);
  for (int cell = threadIdx.x; cell < params.plane_side() * params.plane_side();
       cell += blockDim.x) {
    int row = cell;
    const auto x = params.halo_position(tile, 0, params.by_plane_side.divmod(row));
    const auto y = params.halo_position(tile, 1, row);
    const int block = finder.find(coord.moved(x.blocks, y.blocks, blocks_z));
    offsets[cell] = block == kNoIndex ? kAbsent : params.offset_of(block, x.cell, y.cell, 0);
  }
}

// A thread takes every `stride`th cell, and has several loads in flight before it stores.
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

// With a fixed kWindow, tiles have their full side, and `sums` is a shift register of kWindow
// partial sums, from which one finished sum leaves after each plane. With kWindow = 0, the window
// is a run-time value, and there is a sum for each z of the tile.
template <class Real, bool kIsSeparable, int kWindow>
__global__ void __launch_bounds__(kMaxFilterThreads, 2)
    filter_kernel(const GroupedFilterParams params) {
  constexpr bool kIsFixed = kWindow > 0;
  constexpr int kSums = kIsFixed ? kWindow : kTileSide;
  const FilterMemory<Real> memory(params);
  const int window = kIsFixed ? kWindow : params.window;
  const int side = kIsFixed ? kTileSide : params.tile_side();
  const int width = side + window - 1;
  const int group = params.group_channels;
  int column = threadIdx.x;
  const int lane = params.by_group_channels.divmod(column);
  int y = column;
  const int x = params.by_tile_side.divmod(y);
  if constexpr (kIsSeparable && !kIsFixed) {
    for (int i = threadIdx.x; i < window; i += blockDim.x)
      memory.taps[i] = params.taps[i].as<Real>();
  }
  const auto tap = [&](int i) { return kIsFixed ? params.taps[i].as<Real>() : memory.taps[i]; };
  const auto dot = [&](const Real* values, int stride) {
    Real sum = 0;
    for (int i = 0; i < window; ++i) sum += tap(i) * values[i * stride];
    return sum;
  };

  for (int64_t item = blockIdx.x; item < params.items; item += gridDim.x) {
    const int64_t number = params.groups == 1 ? item : item / params.groups;
    const auto block = static_cast<int>(
        params.tiles_per_block() == 1 ? number : number / params.tiles_per_block());
    const Tile tile =
        params.tile_of(block, static_cast<int>(number - int64_t{block} * params.tiles_per_block()));
    const int64_t own_channel = (item - number * params.groups) * group + lane;
    const int64_t channel = min(own_channel, params.channels - 1);
    const int64_t layer_values = params.offset_of(0, 0, 0, 1);
    const int layers =
        x < tile.size[0] && y < tile.size[1] && own_channel == channel ? tile.size[2] : 0;
    Real* const outputs =
        static_cast<Real*>(params.outputs) + channel +
        params.offset_of(block, tile.start[0] + x, tile.start[1] + y, tile.start[2]);
    if (!params.volume.is_live(block)) {
      for (int layer = 0; layer < layers; ++layer) outputs[layer * layer_values] = 0;
      continue;
    }

    const Real* const weights = static_cast<const Real*>(params.weights) + channel;
    constexpr int kHeld = kIsSeparable ? 0 : kWindow * kWindow * kWindow;
    Real held_weights[max(kHeld, 1)];
    if constexpr (kHeld > 0) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held_weights[i] = weights[i * params.channels];
    }
    Real sums[kSums] = {};

    for (int plane = 0; plane < tile.size[2] + window - 1; ++plane) {
      const auto z = params.halo_position(tile, 2, plane);
      if (plane == 0 || z.cell == 0) find_offsets(params, tile, z.blocks, memory.offsets);
      __syncthreads();
      const Real* const inputs =
          static_cast<const Real*>(params.inputs) + z.cell * layer_values + channel;
      load_plane(memory, inputs, width * width, column, side * side, group, lane);
      __syncthreads();

      // This plane's z within the window of a sum.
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
              sums[sum] += (kIsFixed ? held_weights[term] : weights[term * params.channels]) *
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
auto kernel_for(const FilterParams& params) {
  if constexpr (std::is_same_v<Real, float>) {
    const int fixed = params.tile_side() == kTileSide ? params.window : 0;
    if (fixed == 3)
      return params.weights ? filter_kernel<Real, false, 3> : filter_kernel<Real, true, 3>;
    if (fixed == 5 && !params.weights) return filter_kernel<Real, true, 5>;
    if (fixed == 7 && !params.weights) return filter_kernel<Real, true, 7>;
  }
  return params.weights ? filter_kernel<Real, false, 0> : filter_kernel<Real, true, 0>;
}

template <class Real>
void launch_groups(const Gpu& gpu, const FilterParams& params) {
  const int side = params.tile_side();
  auto most = static_cast<int>(min<int64_t>(params.channels, kMaxFilterThreads / (side * side)));
  while (most > 1 && FilterMemory<Real>::bytes(params, most) > kDefaultSharedBytes) most /= 2;
  const int64_t groups = ceil_div(params.channels, most);
  const auto channels = static_cast<int>(ceil_div(params.channels, groups));
  const int64_t items = groups * params.tiles_per_block() * params.volume.table.capacity;
  const GroupedFilterParams grouped{params,
                                    channels,
                                    groups,
                                    items,
                                    Divider(channels),
                                    Divider(side),
                                    Divider(params.plane_side())};
  launch(kernel_for<Real>(params), gpu, blocks_for(items, 1), side * side * channels,
         FilterMemory<Real>::bytes(params, channels), grouped);
}

}  // namespace

void filter(const Gpu& gpu, const FilterParams& params) {
  dispatch_opmath(params.dtype, [&]<class Real>(Real) { launch_groups<Real>(gpu, params); });
}

}  // namespace sceneops::grid_ops
