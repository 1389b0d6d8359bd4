// Which cell a point is in. For float32 this is mmcv's arithmetic: a reciprocal, a fused operation
// or a wider type would move points of real sweeps into other cells.

#pragma once

#include "ops/common/portable.h"

namespace sceneops::voxel_ops {

constexpr int kAxes = 3;

// All -1 for a point that is in none.
struct Cell {
  int z;
  int y;
  int x;

  bool operator==(const Cell&) const = default;
};

// Each array is x, y, z.
template <class T>
struct Lattice {
  T low[kAxes];
  T size[kAxes];
  T cells[kAxes];  // Whole numbers below 2^31.

  // Turns a position into numbers that truncate to its cell. Value is a scalar or a vector.
  template <class Value>
  SCENEOPS_INLINE void locate(Value (&position)[kAxes]) const {
    for (int axis = 0; axis < kAxes; ++axis) {
      position[axis] = (position[axis] - low[axis]) / size[axis];
    }
    const auto is_inside = (position[0] >= 0) & (position[0] < cells[0]) & (position[1] >= 0) &
                           (position[1] < cells[1]) & (position[2] >= 0) & (position[2] < cells[2]);
    for (Value& value : position) value = is_inside ? value : Value{} - 1;
  }

  SCENEOPS_INLINE Cell cell_of(const T* point) const {
    T position[kAxes] = {point[0], point[1], point[2]};
    locate(position);
    return {static_cast<int>(position[2]), static_cast<int>(position[1]),
            static_cast<int>(position[0])};
  }
};

// Only the lattice in the points' type is filled.
struct VoxelGrid {
  Lattice<float> float32;
  Lattice<double> float64;

  template <class T>
  SCENEOPS_INLINE const Lattice<T>& as() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return float32;
    } else {
      return float64;
    }
  }
};

}  // namespace sceneops::voxel_ops
