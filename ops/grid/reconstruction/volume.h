// The grid's blocks as kernels see them, whichever type their keys have.

#pragma once

#include "ops/common/bits.h"
#include "ops/grid/lattice.h"

namespace sceneops::grid_ops::reconstruction {

struct BlockPlace {
  int64_t block[kAxes];
  bool is_finite = true;

  template <class Real>
  SCENEOPS_INLINE static BlockPlace holding(const Lattice& lattice, const Real (&position)[kAxes]) {
    const Site<Real> site(lattice, position);
    return {{site.block[0], site.block[1], site.block[2]}, site.is_finite};
  }

  // A place beyond the range of int64 is not finite.
  SCENEOPS_INLINE BlockPlace moved(int x, int y, int z) const {
    const int steps[kAxes] = {x, y, z};
    BlockPlace place{{}, is_finite};
    for (int axis = 0; axis < kAxes; ++axis) {
      place.block[axis] = static_cast<int64_t>(static_cast<uint64_t>(block[axis]) + steps[axis]);
      place.is_finite &= (place.block[axis] < block[axis]) == (steps[axis] < 0);
    }
    return place;
  }
};

struct Volume : Lattice {
  hash_ops::Table table;

  SCENEOPS_INLINE int side() const { return grid_dim.divisor(); }
  SCENEOPS_INLINE bool is_live(int index) const { return table.live[index] != 0; }

  SCENEOPS_INLINE BlockPlace place_of(int index) const {
    const uint32_t* const key = table.key_row(index);
    BlockPlace place{};
    for (int axis = 0; axis < kAxes; ++axis) {
      place.block[axis] = table.words == kAxes ? reinterpret_cast<const int32_t*>(key)[axis]
                                               : reinterpret_cast<const int64_t*>(key)[axis];
    }
    return place;
  }

  // The coordinate, in cells, of a point so many cells into a block.
  SCENEOPS_INLINE double in_cells(const BlockPlace& place, int axis, double offset = 0) const {
    return static_cast<double>(place.block[axis]) * side() + offset;
  }

  SCENEOPS_INLINE double in_world(const BlockPlace& place, int axis, double offset = 0) const {
    return in_cells(place, axis, offset) * cell_size.wide + origin[axis].wide;
  }

  SCENEOPS_INLINE bool is_within_float32_reach(const BlockPlace& place) const {
    bool is_within = true;
    for (int axis = 0; axis < kAxes; ++axis) {
      is_within &= fabs(in_world(place, axis)) < kFloat32Reach * cell_size.wide;
    }
    return is_within;
  }
};

class BlockFinder {
 public:
  SCENEOPS_INLINE explicit BlockFinder(const Volume& volume)
      : is_narrow_(volume.table.words == kAxes), narrow_(volume.table), wide_(volume.table) {}

  // kNoIndex if the block is absent.
  SCENEOPS_INLINE int find(const BlockPlace& place) const {
    return is_narrow_ ? narrow_.find(place, 0) : wide_.find(place, 0);
  }

 private:
  bool is_narrow_;
  BlockMap<int32_t> narrow_;
  BlockMap<int64_t> wide_;
};

}  // namespace sceneops::grid_ops::reconstruction
