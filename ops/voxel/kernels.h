// The voxel kernels' entry points. Arguments have been checked, and there is work to do. Everything
// is contiguous but a canvas.

#pragma once

#include <cstdint>
#include <functional>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/voxel/grid.h"
#include "ops/voxel/reduction.h"

namespace sceneops::voxel_ops {

// Points are counted in 32 bits, with room to round up.
constexpr int64_t kMaxPoints = int64_t{1} << 30;

// Clouds of equal length, one after another, in float32 or float64.
struct Clouds {
  Matrix points;
  int length;
  VoxelGrid grid;

  SCENEOPS_INLINE int count() const { return static_cast<int>(points.rows) / length; }
};

struct CellParams {
  Clouds clouds;
  Cell* cells;
};

void find_cells(Cpu cpu, const CellParams& params);
void find_cells(const Gpu& gpu, const CellParams& params);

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

struct AssignParams {
  Clouds clouds;
  Assignment to;
};

void assign_voxels(Cpu cpu, const AssignParams& params);
void assign_voxels(const Gpu& gpu, const AssignParams& params);

// For one cloud and no `counts`. Calls queue_more() before it waits for the number of voxels.
int assign_and_count(Cpu cpu, AssignParams params, const std::function<void()>& queue_more);
int assign_and_count(const Gpu& gpu, AssignParams params, const std::function<void()>& queue_more);

struct RowCopyParams {
  Matrix source;
  const int64_t* indices;
  Matrix target;
};

// Zeros `target`, and copies row i of `source` to its row indices[i], unless that is negative.
void scatter_rows(Cpu cpu, const RowCopyParams& params);
void scatter_rows(const Gpu& gpu, const RowCopyParams& params);

// Fills row i of `target` from row indices[i] of `source`, or with zeros if there is none.
void gather_rows(Cpu cpu, const RowCopyParams& params);
void gather_rows(const Gpu& gpu, const RowCopyParams& params);

// The arrays of a Grouping, with room for a voxel for each point.
struct GroupParams {
  Matrix coors;
  void* voxel_coors;
  int* num_points;
  int64_t* point_to_voxel;
  int64_t* order;
  int64_t* offsets;
};

// Returns the number of voxels.
int group(Cpu cpu, const GroupParams& params);
int group(const Gpu& gpu, const GroupParams& params);

// In these two, only CUDA computes on half types.

struct ReduceParams {
  Dtype dtype;
  ReductionStep first_step;
};

void reduce_voxels(Cpu cpu, const ReduceParams& params);
void reduce_voxels(const Gpu& gpu, const ReduceParams& params);

struct MaxGradientParams {
  Groups groups;
  Matrix feats;
  const void* maxima;
  const void* grad;
  void* grad_feats;
  Dtype dtype;
};

// Gives each maximum's gradient to the first point that equals it.
void max_gradient(Cpu cpu, const MaxGradientParams& params);
void max_gradient(const Gpu& gpu, const MaxGradientParams& params);

// Rows of b, z, y, x, or of z, y, x with `per_cloud` pillars in each cloud.
struct Pillars {
  Matrix coors;
  int64_t per_cloud;
  NchwSizes canvas;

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

struct CanvasParams {
  Pillars pillars;
  Matrix features;
  Accessor canvas;
};

// The canvas is contiguous in NCHW or NHWC.
void write_canvas(Cpu cpu, const CanvasParams& params);
void write_canvas(const Gpu& gpu, const CanvasParams& params);

// The canvas has any strides.
void read_canvas(Cpu cpu, const CanvasParams& params);
void read_canvas(const Gpu& gpu, const CanvasParams& params);

constexpr int kNoLimit = INT32_MAX;

struct EncodeParams {
  Clouds clouds;  // Their own type decides their cells.
  Matrix values;  // The same points. They and the weight have the opmath type of `dtype`.
  Matrix weight;
  const void* bias;
  void* canvas;  // NHWC, and aligned as an allocation is.
  Dtype dtype;   // Of the bias and the canvas. It is a half type only on CUDA.
  int height;
  int width;
  double voxel_size[kAxes];
  double low[kAxes];
  int max_points;
  int max_pillars;
  bool is_legacy;

  SCENEOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }
};

void encode_pillars(Cpu cpu, const EncodeParams& params);
void encode_pillars(const Gpu& gpu, const EncodeParams& params);

}  // namespace sceneops::voxel_ops
