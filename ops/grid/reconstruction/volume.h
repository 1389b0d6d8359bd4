// The grid's blocks as kernels see them, whichever type their keys have.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/bits.h"
#include "ops/grid/lattice.h"

namespace sceneops::grid_ops {

// A block's (x, y, z), which is its key in the map.
struct BlockCoord {
  int64_t block[kAxes];
  bool is_finite = true;

  template <class Real>
  SCENEOPS_INLINE static BlockCoord containing(const Lattice& lattice,
                                               const Real (&position)[kAxes]) {
    const CellPosition<Real> cell(lattice, position);
    return {{cell.block[0], cell.block[1], cell.block[2]}, cell.is_finite};
  }

  // A result beyond the range of int64 is marked as not finite.
  SCENEOPS_INLINE BlockCoord moved(int x, int y, int z) const {
    const int steps[kAxes] = {x, y, z};
    BlockCoord coord{{}, is_finite};
    for (int axis = 0; axis < kAxes; ++axis) {
      coord.block[axis] = static_cast<int64_t>(static_cast<uint64_t>(block[axis]) + steps[axis]);
      coord.is_finite &= (coord.block[axis] < block[axis]) == (steps[axis] < 0);
    }
    return coord;
  }
};

struct Volume : Lattice {
  hash_ops::Table table;

  SCENEOPS_INLINE int side() const { return grid_dim.divisor(); }
  SCENEOPS_INLINE bool is_live(int index) const { return table.live[index] != 0; }
  SCENEOPS_INLINE int cell_of(int x, int y, int z) const { return (z * side() + y) * side() + x; }

  SCENEOPS_INLINE BlockCoord coord_of(int index) const {
    const uint32_t* const key = table.key_row(index);
    BlockCoord coord{};
    for (int axis = 0; axis < kAxes; ++axis) {
      coord.block[axis] = table.words == kAxes ? reinterpret_cast<const int32_t*>(key)[axis]
                                               : reinterpret_cast<const int64_t*>(key)[axis];
    }
    return coord;
  }

  // The coordinate, in cells, of a point so many cells into a block.
  SCENEOPS_INLINE double in_cells(const BlockCoord& coord, int axis, double offset = 0) const {
    return static_cast<double>(coord.block[axis]) * side() + offset;
  }

  SCENEOPS_INLINE double in_world(const BlockCoord& coord, int axis, double offset = 0) const {
    return in_cells(coord, axis, offset) * cell_size.f64 + origin[axis].f64;
  }

  SCENEOPS_INLINE bool is_within_float32_reach(const BlockCoord& coord) const {
    bool is_within = true;
    for (int axis = 0; axis < kAxes; ++axis) {
      is_within &= fabs(in_world(coord, axis)) < kFloat32Reach * cell_size.f64;
    }
    return is_within;
  }
};

// From a block's coordinates to its index.
class BlockFinder {
 public:
  SCENEOPS_INLINE explicit BlockFinder(const Volume& volume)
      : is_int32_(volume.table.words == kAxes),
        int32_map_(volume.table),
        int64_map_(volume.table) {}

  // kNoIndex if the block is absent.
  SCENEOPS_INLINE int find(const BlockCoord& coord) const {
    return is_int32_ ? int32_map_.find(coord, 0) : int64_map_.find(coord, 0);
  }

 private:
  bool is_int32_;
  BlockMap<int32_t> int32_map_;
  BlockMap<int64_t> int64_map_;
};

}  // namespace sceneops::grid_ops
