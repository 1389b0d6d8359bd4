// The reconstruction kernels' entry points. Arguments have been checked. The parameters of rays,
// marching cubes and fusion are in their own headers, with the code that both devices share.

#pragma once

#include "ops/common/device.h"
#include "ops/grid/reconstruction/fusion.h"
#include "ops/grid/reconstruction/marching_cubes.h"
#include "ops/grid/reconstruction/rays.h"

namespace sceneops::grid_ops {

// This and count_samples first fill params.occupancy.
void find_near_far(Cpu cpu, const NearFarParams& params);
void find_near_far(const Gpu& gpu, const NearFarParams& params);

void count_samples(Cpu cpu, const RaySampleParams& params);
void count_samples(const Gpu& gpu, const RaySampleParams& params);

void write_samples(Cpu cpu, const RaySampleParams& params);
void write_samples(const Gpu& gpu, const RaySampleParams& params);

// Steps 1 to 3 of marching cubes.
void count_mesh(Cpu cpu, const MarchingCubesParams& params);
void count_mesh(const Gpu& gpu, const MarchingCubesParams& params);

void write_mesh(Cpu cpu, const MarchingCubesParams& params);
void write_mesh(const Gpu& gpu, const MarchingCubesParams& params);

// Only CUDA takes a `camera`, in device memory. Unless it is null, it replaces params.projection.
void integrate(Cpu cpu, const IntegrateParams& params, const Camera* camera);
void integrate(const Gpu& gpu, const IntegrateParams& params, const Camera* camera);

void find_depth_boxes(Cpu cpu, const DepthBoxesParams& params);
void find_depth_boxes(const Gpu& gpu, const DepthBoxesParams& params);
int list_blocks(const Gpu& gpu, const DepthBoxesParams& boxes, const BlockList& list);

// Turns random numbers into positions in live blocks.
struct PlaceSamplesParams {
  enum Status : int { kOk, kNoBlocks, kBeyondFloat32 };

  Volume volume;
  const int* ranks;  // The inclusive prefix sum of the map's `live`.
  const int64_t* picks;
  const void* fractions;
  Dtype dtype;  // float32 or float64.
  int64_t count;
  void* positions;
  int* status;  // It starts as kOk. A sample that fails is NaN.

  template <class Real>
  SCENEOPS_INLINE void run(int64_t sample) const {
    const int blocks = ranks[volume.table.capacity - 1];
    const auto rank = static_cast<int>(static_cast<uint64_t>(picks[sample]) % max(blocks, 1));
    int index = 0;
    for (int last = volume.table.capacity - 1; index < last;) {
      const int middle = index + (last - index) / 2;
      if (ranks[middle] > rank) {
        last = middle;
      } else {
        index = middle + 1;
      }
    }
    const BlockCoord coord = volume.coord_of(index);
    const bool is_within_reach = dtype == Dtype::kFloat64 || volume.is_within_float32_reach(coord);
    const Status own_status = blocks == 0 ? kNoBlocks : is_within_reach ? kOk : kBeyondFloat32;
    if (own_status != kOk) *status = own_status;
    const Real* const fraction = static_cast<const Real*>(fractions) + sample * kAxes;
    const auto position_at = [&](int axis, double part) {
      return static_cast<Real>(
          own_status == kOk ? volume.in_world(coord, axis, part * volume.side()) : NAN);
    };
    Real position[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) position[axis] = position_at(axis, fraction[axis]);
    // A few in a million round into the next block, and move to the middle of their own.
    const BlockCoord rounded = BlockCoord::containing(volume, position);
    for (int axis = 0; axis < kAxes; ++axis) {
      static_cast<Real*>(positions)[sample * kAxes + axis] =
          rounded.block[axis] == coord.block[axis] ? position[axis] : position_at(axis, 0.5);
    }
  }
};

void place_samples(Cpu cpu, const PlaceSamplesParams& params);
void place_samples(const Gpu& gpu, const PlaceSamplesParams& params);

constexpr int kTileSide = 8;
// One channel's plane of doubles must fit the shared memory that every GPU has.
constexpr int kMaxWindow = 45;

struct Tile {
  int block;
  int start[kAxes];
  int size[kAxes];
};

// Both devices filter a tile of a block at a time. They stage the tile and its halo one z plane
// after another, so the workspace grows only with the window's area. A separable filter does so
// too: three passes over the grid would lose what crosses an absent block's corner. Everything is
// contiguous.
struct FilterParams {
  Volume volume;
  const void* inputs;
  void* outputs;
  Dtype dtype;  // float32 or float64.
  int64_t channels;
  int window = 0;
  const void* weights = nullptr;  // Null for a separable filter, which has `taps`.
  Constant taps[kMaxWindow] = {};

  SCENEOPS_INLINE int tile_side() const { return min(volume.side(), int{kTileSide}); }
  SCENEOPS_INLINE int plane_side() const { return tile_side() + window - 1; }
  SCENEOPS_INLINE int tiles_per_side() const { return ceil_div(volume.side(), kTileSide); }
  SCENEOPS_INLINE int tiles_per_block() const {
    return tiles_per_side() * tiles_per_side() * tiles_per_side();
  }

  SCENEOPS_INLINE Tile tile_of(int block, int number) const {
    Tile tile{block, {}, {}};
    for (int axis = 0; axis < kAxes; ++axis, number /= tiles_per_side()) {
      tile.start[axis] = number % tiles_per_side() * kTileSide;
      tile.size[axis] = min(volume.side() - tile.start[axis], int{kTileSide});
    }
    return tile;
  }

  // A coordinate of the tile with its halo, as an offset in blocks and a cell in that block.
  struct HaloPosition {
    int blocks;
    int cell;
  };

  SCENEOPS_INLINE HaloPosition halo_position(const Tile& tile, int axis, int position) const {
    // Whole blocks are added so that the divider gets no negative number.
    int shifted = tile.start[axis] + position - window / 2 + kMaxWindow * volume.side();
    const int cell = volume.grid_dim.divmod(shifted);
    return {shifted - kMaxWindow, cell};
  }

  SCENEOPS_INLINE int64_t offset_of(int block, int x, int y, int z) const {
    return (int64_t{block} * volume.block_cells() + volume.cell_of(x, y, z)) * channels;
  }
};

void filter(Cpu cpu, const FilterParams& params);
void filter(const Gpu& gpu, const FilterParams& params);

}  // namespace sceneops::grid_ops
