// What kernels know of a call, without a torch header. Everything is contiguous but a canvas.

#pragma once

#include <cstdint>

#include "ops/common/maps.h"
#include "ops/voxel/grid.h"

namespace sceneops::voxel_ops {

// Points are counted in 32 bits, with room to round up.
constexpr int64_t kMaxPoints = int64_t{1} << 30;

struct Matrix {
  void* data;
  int64_t rows;
  int64_t columns;
  int element_bytes;

  SCENEOPS_INLINE int64_t row_bytes() const { return columns * element_bytes; }

  template <class T>
  SCENEOPS_INLINE T* row(int64_t index) const {
    return static_cast<T*>(data) + index * columns;
  }

  SCENEOPS_INLINE char* bytes_of(int64_t index) const {
    return static_cast<char*>(data) + index * row_bytes();
  }
};

// Clouds of equal length, one after another, in float32 or float64.
struct Clouds {
  Matrix points;
  int length;
  VoxelGrid grid;

  SCENEOPS_INLINE int count() const { return static_cast<int>(points.rows) / length; }
};

// Where voxelization puts each point. Voxels are `max_voxels` rows apart from cloud to cloud.
struct Assignment {
  int max_points;
  int64_t max_voxels;
  Cell* coors;
  int* num_points;
  int64_t* point_to_voxel;
  int64_t* places;  // Each point's slot among those of all voxels, or -1.
  int* counts;
  bool fills_spare_rows;
};

// The arrays of a Grouping, with room for a voxel for each point.
struct GroupingJob {
  Matrix coors;
  void* voxel_coors;
  int* num_points;
  int64_t* point_to_voxel;
  int64_t* order;
  int64_t* offsets;
};

// Rows of b, z, y, x, or of z, y, x with `per_cloud` pillars in each cloud.
struct Pillars {
  Matrix coors;
  int64_t per_cloud;
  MapSizes canvas;

  struct Place {
    int64_t cloud;
    int64_t y;
    int64_t x;
    int64_t pixel;  // Among those of all clouds, or -1 off the canvas.
  };

  SCENEOPS_INLINE Place place_of(int64_t pillar) const {
    const int64_t z = coors.columns - kAxes;
    const int64_t cloud = z > 0 ? at(pillar, 0) : pillar / per_cloud;
    const int64_t y = at(pillar, z + 1);
    const int64_t x = at(pillar, z + 2);
    const bool is_on_canvas = at(pillar, z) >= 0 && is_inside(cloud, canvas.images) &&
                              is_inside(y, canvas.height) && is_inside(x, canvas.width);
    return {cloud, y, x, is_on_canvas ? (cloud * canvas.height + y) * canvas.width + x : -1};
  }

  SCENEOPS_INLINE int64_t pixels() const { return canvas.images * canvas.height * canvas.width; }

 private:
  SCENEOPS_INLINE int64_t at(int64_t pillar, int64_t column) const {
    return coors.element_bytes == 8 ? coors.row<int64_t>(pillar)[column]
                                    : coors.row<int32_t>(pillar)[column];
  }
};

// Each returns run(T{}) for the type of that size.

template <class Run>
auto with_integer(int bytes, Run run) {
  return bytes == 8 ? run(int64_t{}) : run(int32_t{});
}

template <class Run>
auto with_bits(int bytes, Run run) {
  return bytes == 8 ? run(uint64_t{}) : bytes == 4 ? run(uint32_t{}) : run(uint16_t{});
}

}  // namespace sceneops::voxel_ops
