// One check for each part of a call, shared by CPU, CUDA and Meta.

#pragma once

#include "ops/grid/lattice.h"
#include "ops/hash/checks.h"

namespace sceneops::grid_ops {

struct Geometry {
  int64_t grid_dim;
  double cell_size = 1;
  at::ArrayRef<double> origin = {};

  int64_t block_cells() const { return grid_dim * grid_dim * grid_dim; }
  Lattice lattice() const;
};

bool fits_float32(double value);
void check_positive(const ArgumentChecker& check, std::string_view name, double value);
// (N, 3), of any dtype.
void check_vectors(const ArgumentChecker& check, std::string_view name, const at::Tensor& vectors);
// (N, 3), floating or integer.
void check_positions(const ArgumentChecker& check, std::string_view name, const at::Tensor& x);
void check_position_dtype(const ArgumentChecker& check, at::ScalarType dtype);
// Raises unless the float32 positions of a result are within kFloat32Reach.
void require_float32_reach(const ArgumentChecker& check, bool is_within_reach);

Mode checked_mode(const ArgumentChecker& check, std::string_view interpolation);
void check_geometry(const ArgumentChecker& check, const Geometry& geometry);
// Returns them as float32 or float64.
at::Tensor checked_positions(const ArgumentChecker& check, std::string_view name,
                             const at::Tensor& x);
void check_map(const ArgumentChecker& check, const hash_ops::State& map);
void check_map(const ArgumentChecker& check, const hash_ops::State& map, const at::Tensor& x);
void check_field(const ArgumentChecker& check, std::string_view name, const at::Tensor& field,
                 int64_t grid_dim, const at::Tensor& x);
void check_blend(const ArgumentChecker& check, const at::Tensor& field, const at::Tensor& x,
                 const at::Tensor& blocks, const at::Tensor& grad, const at::Tensor& direction,
                 const at::Tensor& slopes, Mode mode);
void check_grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, double cell_size, at::ArrayRef<double> origin,
                       int64_t extent, at::IntArrayRef extents, int64_t max_blocks);

}  // namespace sceneops::grid_ops
