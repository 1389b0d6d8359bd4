// What the filters' kernels know of a call.
//
// Both devices work on a tile of a block at a time, and take its surroundings one z plane after
// another, so scratch memory grows only with the window's area. A separable filter too must start
// from the whole plane: three passes over the grid would lose what crosses an absent block's
// corner.

#pragma once

#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops::reconstruction {

constexpr int kTileSide = 8;
// One channel's plane of doubles must fit the shared memory that every GPU has.
constexpr int kMaxWindow = 45;

struct Tile {
  int block;
  int start[kAxes];
  int size[kAxes];
};

// Everything is contiguous.
struct FilterJob {
  Volume volume;
  const void* inputs;
  void* outputs;
  bool is_double;
  int64_t channels;
  int window;
  const void* weights;  // Null for a separable filter, which has `taps`.
  Constant taps[kMaxWindow];

  SCENEOPS_INLINE int tile_side() const { return min(volume.side(), int{kTileSide}); }
  SCENEOPS_INLINE int plane_side() const { return tile_side() + window - 1; }
  SCENEOPS_INLINE int tiles_a_side() const { return ceil_div(volume.side(), kTileSide); }
  SCENEOPS_INLINE int block_tiles() const {
    return tiles_a_side() * tiles_a_side() * tiles_a_side();
  }

  SCENEOPS_INLINE Tile tile_of(int block, int number) const {
    Tile tile{block, {}, {}};
    for (int axis = 0; axis < kAxes; ++axis, number /= tiles_a_side()) {
      tile.start[axis] = number % tiles_a_side() * kTileSide;
      tile.size[axis] = min(volume.side() - tile.start[axis], int{kTileSide});
    }
    return tile;
  }

  // Where a position in a tile's surroundings lies: so many blocks on, at this cell.
  struct Reach {
    int blocks;
    int cell;
  };

  SCENEOPS_INLINE Reach reach(const Tile& tile, int axis, int position) const {
    // Whole blocks are added so that the divider gets no negative number.
    int shifted = tile.start[axis] + position - window / 2 + kMaxWindow * volume.side();
    const int cell = volume.grid_dim.divmod(shifted);
    return {shifted - kMaxWindow, cell};
  }

  SCENEOPS_INLINE int64_t offset_of(int block, int x, int y, int z) const {
    const int cell = (z * volume.side() + y) * volume.side() + x;
    return (int64_t{block} * volume.block_cells() + cell) * channels;
  }
};

}  // namespace sceneops::grid_ops::reconstruction
