// What kernels know of a call, without a torch header. Everything is contiguous, and a result that
// is not wanted is null. `Real` is the type in which a field's values are summed.

#pragma once

#include "ops/common/accessor.h"
#include "ops/grid/weights.h"

namespace sceneops::grid_ops {

struct LocateJob {
  Points points;
  hash_ops::Table table;
  int64_t* block_indices;
  int64_t* cell_indices;
  bool* masks;

  template <class Coordinate>
  SCENEOPS_INLINE void locate(const BlockMap<Coordinate>& map, int64_t point) const {
    const Site<float> site(points, point);
    const int block = map.find(site, 0);
    block_indices[point] = max(block, 0);
    cell_indices[point] = site.cell_index(points.grid_dim.divisor(), 0);
    masks[point] = block != kNoIndex;
  }
};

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
  Site<Real> site;
  int blocks[kCorners];
  bool is_whole;  // Whether every corner exists.

  SCENEOPS_INLINE void check(const Field& field) {
    is_whole = site.is_finite;
    for (int c = 0; c < kCorners; ++c) is_whole &= is_inside(int64_t{blocks[c]}, field.capacity);
  }

  SCENEOPS_INLINE int64_t row(const Points& points, int corner) const {
    return int64_t{blocks[corner]} * points.block_cells() +
           site.cell_index(points.grid_dim.divisor(), corner);
  }
};

struct InterpolateJob {
  Points points;
  Field field;
  Mode mode;
  hash_ops::Table table;
  bool masks_all_corners;
  void* features;
  bool* masks;
  int* blocks;
  void* slopes;  // (N, 3, channels) Real: the features' derivatives by position.

  template <class Real, class Coordinate>
  SCENEOPS_INLINE Cube<Real> cube(const BlockMap<Coordinate>& map, int64_t point) const {
    Cube<Real> cube{{points, point}, {}, false};
    map.find_corners(cube.site, points.grid_dim.divisor(), corners_of(mode), cube.blocks);
    cube.check(field);
    return cube;
  }

  template <class Real>
  SCENEOPS_INLINE Weights<Real> weights(const Cube<Real>& cube,
                                        const Real* direction = nullptr) const {
    return {cube.site, mode, points.cell_size.as<Real>(), direction};
  }

  template <class Real>
  SCENEOPS_INLINE void record(const Cube<Real>& cube, int64_t point) const {
    struct alignas(16) AllBlocks {
      int indices[kCorners];
    };
    masks[point] = masks_all_corners ? cube.is_whole : cube.blocks[0] != kNoIndex;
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

// All but the field and the positions hold Real. `grad_field` starts as zeros.
struct BlendJob {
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
  // If not null, `grad_field` has a row for each corner of each point, and this gets the field's
  // row that each belongs to.
  int64_t* share_rows;

  bool reads_field() const { return values || (grad_x && !slopes); }

  template <class Real>
  SCENEOPS_INLINE Cube<Real> cube(int64_t point) const {
    Cube<Real> cube{{points, point}, {}, false};
    for (int c = 0; c < kCorners; ++c) {
      cube.blocks[c] = blocks[mode == Mode::kNearest ? point : point * kCorners + c];
    }
    cube.check(field);
    return cube;
  }

  template <class Real>
  SCENEOPS_INLINE Weights<Real> weights(const Cube<Real>& cube, int64_t point) const {
    return {cube.site, mode, points.cell_size.as<Real>(),
            direction ? static_cast<const Real*>(direction) + point * kAxes : nullptr};
  }
};

}  // namespace sceneops::grid_ops
