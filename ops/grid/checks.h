// What the operators' host files share: a grid's geometry, and the checks of common arguments.

#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/grid/block_boxes.h"
#include "ops/hash/checks.h"

namespace sceneops::grid_ops {

struct Geometry {
  int64_t grid_dim;
  double cell_size = 1;
  at::ArrayRef<double> origin = {};

  int64_t block_cells() const { return grid_dim * grid_dim * grid_dim; }

  Lattice lattice() const {
    Lattice lattice{Divider(static_cast<int>(grid_dim)), Constant::of(cell_size), {}};
    std::ranges::transform(origin, lattice.origin, Constant::of);
    return lattice;
  }
};

inline bool fits_float32(double value) {
  return std::abs(value) <= FLT_MAX;
}

inline void check_positive(const ArgumentChecker& check, std::string_view name, double value) {
  check.require(value >= FLT_MIN && value <= FLT_MAX, name, value,
                "be positive and finite in float32");
}

inline void check_geometry(const ArgumentChecker& check, const Geometry& geometry) {
  const auto& [grid_dim, cell_size, origin] = geometry;
  check.between("grid_dim", grid_dim, 1, kMaxGridDim);
  check_positive(check, "cell_size", cell_size);
  check.require(
      origin.empty() || (origin.size() == kAxes && std::ranges::all_of(origin, fits_float32)),
      "origin", origin, "be empty, or three numbers that are finite in float32");
}

inline void check_map(const ArgumentChecker& check, const hash_ops::State& map) {
  hash_ops::check_state(check, map);
  check.require(map.keys.sym_size(1) == kAxes, "keys", map.keys.sym_sizes(), "have 3 columns");
}

inline void check_xyz(const ArgumentChecker& check, std::string_view name, const at::Tensor& x) {
  check.require(x.dim() == 2 && are_equal(x.sym_size(1), kAxes), name, x.sym_sizes(),
                "have shape (N, 3)");
}

inline void check_positions(const ArgumentChecker& check, std::string_view name,
                            const at::Tensor& x) {
  check_xyz(check, name, x);
  if (!c10::isIntegralType(x.scalar_type(), false)) check.floating(name, x);
}

// Returns them as float32 or float64.
inline at::Tensor checked_positions(const ArgumentChecker& check, std::string_view name,
                                    const at::Tensor& x) {
  check_positions(check, name, x);
  if (!x.is_floating_point()) return x.to(at::kDouble);
  return x.scalar_type() == opmath_type(x) ? x : to_opmath(x);
}

// For checked, contiguous positions.
inline Points points_of(const at::Tensor& x, const Geometry& geometry) {
  return {geometry.lattice(), x.const_data_ptr(), x.scalar_type() == at::kDouble, x.size(0)};
}

inline void check_position_dtype(const ArgumentChecker& check, at::ScalarType dtype) {
  check.require(dtype == at::kFloat || dtype == at::kDouble, "dtype",
                ArgumentChecker::dtype_name(dtype), "be float32 or float64");
}

// Raises unless the float32 positions of a result are within kFloat32Reach.
inline void require_float32_reach(const ArgumentChecker& check, bool is_within_reach) {
  TORCH_CHECK_VALUE(is_within_reach, "sceneops::", check.operator_name(),
                    ": float32 cannot tell cells apart ", static_cast<int64_t>(kFloat32Reach),
                    " cells or more from the world's origin; use float64, as with grid.double()");
}

// Which blocks a grid can hold, and how many. For the operators that list blocks to allocate.
struct BlockLimits {
  BlockLimits(int64_t extent, at::IntArrayRef each_extent, int64_t max_blocks)
      : max_blocks(max_blocks) {
    std::ranges::fill(extents, extent);
    std::ranges::copy(each_extent, extents);
  }

  static void check(const ArgumentChecker& check, int64_t extent, at::IntArrayRef extents,
                    int64_t max_blocks) {
    check.require(extent >= 0, "extent", extent, "not be negative");
    check.require(extents.empty() || (extents.size() == kAxes && std::ranges::min(extents) > 0),
                  "extents", extents, "be empty, or three positive numbers");
    check.between("max_blocks", max_blocks, 0, hash_ops::kMaxCapacity);
  }

  // Returns distinct_among_first(candidates). If the candidates far outnumber `max_blocks`, it
  // tries growing prefixes first, so that a call that cannot fit fails before it has listed them
  // all.
  template <class DistinctAmongFirst>
  at::Tensor distinct(const ArgumentChecker& check, int64_t candidates, std::string_view advice,
                      const DistinctAmongFirst& distinct_among_first) const {
    constexpr int64_t kFewCandidates = 1 << 15;
    constexpr int64_t kUsualRepeats = 8;
    constexpr int64_t kGrowth = 4;
    for (int64_t count = std::max(kFewCandidates, kUsualRepeats * max_blocks);
         max_blocks > 0 && count <= candidates / kGrowth; count *= kGrowth) {
      const int64_t found = distinct_among_first(count).size(0);
      TORCH_CHECK(found <= max_blocks, "sceneops::", check.operator_name(),
                  ": the grid has capacity ", max_blocks, ", but this needs at least ", found,
                  " blocks (", advice, ")");
    }
    return distinct_among_first(candidates);
  }

  int64_t extents[kAxes]{};  // Zeros if there are no bounds.
  int64_t max_blocks;        // Zero if there is no limit.
};

// The distinct blocks of the boxes, or an undefined tensor if a BlockList cannot give them.
template <class Boxes>
at::Tensor try_list_blocks(const Boxes& boxes, at::ScalarType dtype, const at::Tensor& near) {
  at::Tensor found;
  if (!near.is_cuda() || boxes.count() == 0 || boxes.count() > BlockList::kMostBoxes) return found;
  on_gpu(near.device(), [&](auto gpu) {
    const at::Tensor rows = allocate({BlockList::rows_for(boxes.count()), kAxes}, dtype, near);
    const int count = list_blocks(
        gpu, boxes,
        BlockList{address<void>(rows), rows.size(0), static_cast<int>(rows.element_size())});
    if (count != BlockList::kDeclined) found = first_rows(rows, count);
  });
  return found;
}

// Python calls these two as well, as _check_grid_blocks and _check_stored_geometry.
void check_grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, double cell_size, at::ArrayRef<double> origin,
                       int64_t extent, at::IntArrayRef extents, int64_t max_blocks);
void check_stored_geometry(const at::Tensor& stored, double cell_size, at::ArrayRef<double> origin);

}  // namespace sceneops::grid_ops
