// The kernel entry points of lookup and interpolation, and the code for one point that both devices
// share. Arguments have been checked, and there is at least one point. Everything is contiguous,
// and a result that is not wanted is null. `Real` is the field's opmath type.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/grid/weights.h"

namespace sceneops::grid_ops {

struct LocateParams {
  Points points;
  hash_ops::Table table;
  int64_t* block_indices;
  int64_t* cell_indices;
  bool* masks;

  template <class Coordinate>
  SCENEOPS_INLINE void locate(const BlockMap<Coordinate>& map, int64_t point) const {
    const CellPosition<float> position(points, point);
    const int block = map.find(position, 0);
    block_indices[point] = max(block, 0);
    cell_indices[point] = position.cell_index(points.grid_dim.divisor(), 0);
    masks[point] = block != kNoIndex;
  }
};

void locate(Cpu cpu, const LocateParams& params);
void locate(const Gpu& gpu, const LocateParams& params);

// (capacity, cells, channels) values.
struct Field {
  const void* data;
  Dtype dtype;
  int64_t capacity;
  int64_t channels;
};

// A point's cell, and where its corners lie in a field.
template <class Real>
struct Cube {
  CellPosition<Real> position;
  int blocks[kCorners];
  bool is_complete;  // Whether every corner exists.

  SCENEOPS_INLINE void check_complete(const Field& field) {
    is_complete = position.is_finite;
    for (int c = 0; c < kCorners; ++c) is_complete &= is_inside(int64_t{blocks[c]}, field.capacity);
  }

  SCENEOPS_INLINE int64_t row(const Points& points, int corner) const {
    return int64_t{blocks[corner]} * points.block_cells() +
           position.cell_index(points.grid_dim.divisor(), corner);
  }
};

struct InterpolateParams {
  Points points;
  Field field;
  Mode mode;
  hash_ops::Table table;
  bool mask_all_corners;
  void* features;  // Of the field's dtype on CUDA, and Real on the CPU.
  bool* masks;
  int* blocks;
  void* slopes;  // (N, 3, channels) Real: the features' derivatives by position.

  template <class Real, class Coordinate>
  SCENEOPS_INLINE Cube<Real> cube(const BlockMap<Coordinate>& map, int64_t point) const {
    Cube<Real> cube{{points, point}, {}, false};
    map.find_corners(cube.position, points.grid_dim.divisor(), corners_of(mode), cube.blocks);
    cube.check_complete(field);
    return cube;
  }

  template <class Real>
  SCENEOPS_INLINE Weights<Real> weights(const Cube<Real>& cube,
                                        const Real* direction = nullptr) const {
    return {cube.position, mode, points.cell_size.as<Real>(), direction};
  }

  // Writes the point's mask and its corners' blocks.
  template <class Real>
  SCENEOPS_INLINE void record(const Cube<Real>& cube, int64_t point) const {
    struct alignas(16) AllBlocks {
      int indices[kCorners];
    };
    masks[point] = mask_all_corners ? cube.is_complete : cube.blocks[0] != kNoIndex;
    if (!blocks) return;
    if (mode == Mode::kNearest) {
      blocks[point] = cube.blocks[0];
    } else {
      AllBlocks all;
      for (int c = 0; c < kCorners; ++c) all.indices[c] = cube.blocks[c];
      reinterpret_cast<AllBlocks*>(blocks)[point] = all;
    }
  }
};

void interpolate(Cpu cpu, const InterpolateParams& params);
void interpolate(const Gpu& gpu, const InterpolateParams& params);

// All but the field and the positions hold Real. `grad_field` starts as zeros.
struct BlendParams {
  Points points;
  Field field;
  Mode mode;
  const int* blocks;
  const void* grad;
  const void* direction;
  const void* slopes;  // Null unless `grad_x` is to be made from them.
  void* values;
  void* grad_field;
  void* grad_x;
  // Only for CUDA's deterministic path. `grad_field` then has a row for each corner of each point,
  // and this receives the row of the field to which each belongs.
  int64_t* scatter_rows = nullptr;

  bool reads_field() const { return values || (grad_x && !slopes); }

  template <class Real>
  SCENEOPS_INLINE Cube<Real> cube(int64_t point) const {
    Cube<Real> cube{{points, point}, {}, false};
    for (int c = 0; c < kCorners; ++c) {
      cube.blocks[c] = blocks[mode == Mode::kNearest ? point : point * kCorners + c];
    }
    cube.check_complete(field);
    return cube;
  }

  template <class Real>
  SCENEOPS_INLINE Weights<Real> weights(const Cube<Real>& cube, int64_t point) const {
    return {cube.position, mode, points.cell_size.as<Real>(),
            direction ? static_cast<const Real*>(direction) + point * kAxes : nullptr};
  }
};

// CUDA adds to `grad_field` with atomics, and the CPU in the points' order.
void blend(Cpu cpu, const BlendParams& params);
void blend(const Gpu& gpu, const BlendParams& params);

}  // namespace sceneops::grid_ops
