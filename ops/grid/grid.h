// A sparse-dense grid: a hash map (ops/hash/hash.h) from (x, y, z) block coordinates to rows of (C,
// G^3, F) embeddings, each a dense block of cells with x fastest.
//
// A world position x lies at (x - origin) / cell_size in cells, computed in its own dtype; half
// types in float32, and integers in float64. Samples sit on whole numbers. A position that is not
// finite is in no block. An empty `origin` is zero.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// The int64 index of each position's block (0 if absent) and of its cell there, its (N, 3) offset
// within the cell, and whether the block exists.
using GridQuery = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
// (N, F) features, and a bool for each.
using GridSamples = std::tuple<at::Tensor, at::Tensor>;
using GridTrace = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
using TensorTriple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// For (N, 3) positions in cells.
SCENEOPS_API GridQuery grid_query(const at::Tensor& x, const at::Tensor& slots,
                                  const at::Tensor& keys, const at::Tensor& meta, int64_t grid_dim);

// "nearest" reads the cell that floor selects; "linear" and "smooth_step" blend the 8 corners. A
// row is zero, with no gradient, unless all that it reads exists. The mask tells whether it all
// does, or without `mask_all_corners` only whether the position's own block does. It never waits.
// `geometry` is a grid module's buffer of that name, with which the cell size and origin must
// agree.
SCENEOPS_API GridSamples grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                                          const at::Tensor& slots, const at::Tensor& keys,
                                          const at::Tensor& meta, int64_t grid_dim,
                                          std::string_view interpolation = "smooth_step",
                                          double cell_size = 1.0, at::ArrayRef<double> origin = {},
                                          bool mask_all_corners = true,
                                          const std::optional<at::Tensor>& geometry = std::nullopt);

// The distinct (B, 3) blocks that hold the points or lie up to `dilation` blocks after them, or if
// `bidirectional` on either side, in order of first occurrence. A positive `extent` keeps only
// blocks in [0, extent)^3, before and after the dilation; three `extents` take its place, one for
// each axis. A positive `max_blocks` is the grid's capacity: a call far beyond it is refused early.
// It waits for the device up to 13 times, and more for such a check.
SCENEOPS_API at::Tensor grid_blocks(const at::Tensor& points, int64_t grid_dim,
                                    at::ScalarType dtype, int64_t dilation = 1,
                                    bool bidirectional = false, double cell_size = 1.0,
                                    at::ArrayRef<double> origin = {}, int64_t extent = 0,
                                    at::IntArrayRef extents = {}, int64_t max_blocks = 0);

// The world positions of (N, 3) positions in cells, rounded once to float32 or float64. For float32
// it waits, to raise for one that is 2^22 cells or more from the world's origin.
SCENEOPS_API at::Tensor grid_cell_to_world(const at::Tensor& cells, at::ScalarType dtype,
                                           double cell_size = 1.0,
                                           at::ArrayRef<double> origin = {});

// The operators beneath those above. Their positions are float32 or float64.

// Block indices, cell indices and masks.
SCENEOPS_API TensorTriple _grid_locate(const at::Tensor& x, const at::Tensor& slots,
                                       const at::Tensor& keys, const at::Tensor& meta,
                                       int64_t grid_dim);

// Features and masks; then, empty unless `keep` asks for them, each corner's int32 block index and
// the features' (N, 3, F) derivatives by position.
SCENEOPS_API GridTrace _grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                                         const at::Tensor& slots, const at::Tensor& keys,
                                         const at::Tensor& meta, int64_t grid_dim,
                                         std::string_view interpolation, double cell_size,
                                         at::ArrayRef<double> origin, bool mask_all_corners,
                                         std::array<bool, 2> keep);

// The backward operator, for first and second derivatives. Let k be a corner's weight, or with a
// `direction` the weight's derivative along it. The results, each undefined unless the mask asks
// for it, are the sum of k * field over the corners, and that sum's gradients to `field` and `x`
// given `grad`. Results and `grad` are float32 for half types. With the forward pass's `slopes`, a
// first derivative need not read the field.
SCENEOPS_API TensorTriple _grid_blend(const at::Tensor& field, const at::Tensor& x,
                                      const at::Tensor& blocks, const at::Tensor& grad,
                                      const std::optional<at::Tensor>& direction,
                                      const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                                      std::string_view interpolation, double cell_size,
                                      at::ArrayRef<double> origin, std::array<bool, 3> output_mask);

}  // namespace sceneops
