// The boxes of blocks that points or pixels need allocated.

#pragma once

#include "ops/common/bits.h"
#include "ops/common/device.h"
#include "ops/grid/lattice.h"

namespace sceneops::grid_ops {

// All zeros for a box without blocks.
struct BlockBox {
  int64_t first[kAxes];
  int64_t sizes[kAxes];
};

// Keeps the blocks from `first` up to `end` along one axis, within any extent. Returns whether
// there are any.
SCENEOPS_INLINE bool set_side(BlockBox& box, int axis, int64_t first, int64_t end, int64_t extent) {
  if (extent > 0) {
    first = max<int64_t>(first, 0);
    end = min(end, extent);
  }
  box.first[axis] = first;
  box.sizes[axis] = end - first;
  return first < end;
}

// Each point's own block, and its neighbours.
struct PointBoxes {
  Points points;
  int64_t before;
  int64_t after;
  int64_t extents[kAxes];  // Zeros if there are no bounds.

  SCENEOPS_INLINE int64_t count() const { return points.count; }

  SCENEOPS_INLINE BlockBox box_of(int64_t point) const {
    const CellPosition<float> position(points, point);
    BlockBox box{};
    bool is_kept = position.is_finite;
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t own = position.block[axis];
      is_kept &= extents[axis] == 0 || is_inside(own, extents[axis]);
      set_side(box, axis, own - before, own + after + 1, extents[axis]);
    }
    return is_kept ? box : BlockBox{};
  }
};

// The distinct blocks of some boxes, in order of first occurrence with x fastest, from one launch
// and one wait. That works for small boxes near the origin, whose blocks fit a table of `rows`.
struct BlockList {
  static constexpr int kMostSide = 4;
  static constexpr int64_t kMostBoxes = 1 << 25;
  static constexpr int kDeclined = -1;

  // A power of two. Neighbouring boxes mostly share their blocks.
  static int64_t rows_for(int64_t boxes) {
    const int64_t wanted = max(boxes / 2, min<int64_t>(128 * boxes, 1 << 18));
    return int64_t{1} << bit_width(wanted - 1);
  }

  void* blocks;  // (rows, 3) keys
  int64_t rows;
  int key_bytes;
};

// Returns the number of blocks, or kDeclined.
int list_blocks(const Gpu& gpu, const PointBoxes& boxes, const BlockList& list);

}  // namespace sceneops::grid_ops
