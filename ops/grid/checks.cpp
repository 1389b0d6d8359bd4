#include "ops/grid/checks.h"

#include <algorithm>
#include <cfloat>

#include "ops/common/torch/tensors.h"
#include "ops/grid/blocks.h"

namespace sceneops::grid_ops {

Lattice Geometry::lattice() const {
  Lattice lattice{Divider(static_cast<int>(grid_dim)), Constant::of(cell_size), {}};
  std::ranges::transform(origin, lattice.origin, Constant::of);
  return lattice;
}

bool fits_float32(double value) {
  return std::abs(value) <= FLT_MAX;
}

void check_positive(const ArgumentChecker& check, std::string_view name, double value) {
  check.require(value >= FLT_MIN && value <= FLT_MAX, name, value,
                "be positive and finite in float32");
}

void check_vectors(const ArgumentChecker& check, std::string_view name, const at::Tensor& vectors) {
  check.require(vectors.dim() == 2 && are_equal(vectors.sym_size(1), kAxes), name,
                vectors.sym_sizes(), "have shape (N, 3)");
}

void check_positions(const ArgumentChecker& check, std::string_view name, const at::Tensor& x) {
  check_vectors(check, name, x);
  if (!c10::isIntegralType(x.scalar_type(), false)) check.floating(name, x);
}

void check_position_dtype(const ArgumentChecker& check, at::ScalarType dtype) {
  check.require(dtype == at::kFloat || dtype == at::kDouble, "dtype",
                ArgumentChecker::dtype_name(dtype), "be float32 or float64");
}

void require_float32_reach(const ArgumentChecker& check, bool is_within_reach) {
  TORCH_CHECK_VALUE(is_within_reach, "sceneops::", check.operator_name(),
                    ": float32 cannot tell cells apart ", static_cast<int64_t>(kFloat32Reach),
                    " cells or more from the world's origin; use float64, as with grid.double()");
}

Mode checked_mode(const ArgumentChecker& check, std::string_view interpolation) {
  if (interpolation == "nearest") return Mode::kNearest;
  if (interpolation == "linear") return Mode::kLinear;
  check.require(interpolation == "smooth_step", "interpolation", interpolation,
                "be nearest, linear or smooth_step");
  return Mode::kSmoothStep;
}

void check_geometry(const ArgumentChecker& check, const Geometry& geometry) {
  const auto& [grid_dim, cell_size, origin] = geometry;
  check.between("grid_dim", grid_dim, 1, kMaxGridDim);
  check_positive(check, "cell_size", cell_size);
  check.require(
      origin.empty() || (origin.size() == kAxes && std::ranges::all_of(origin, fits_float32)),
      "origin", origin, "be empty, or three numbers that are finite in float32");
}

at::Tensor checked_positions(const ArgumentChecker& check, std::string_view name,
                             const at::Tensor& x) {
  check_positions(check, name, x);
  if (!x.is_floating_point()) return x.to(at::kDouble);
  return x.scalar_type() == opmath_type(x) ? x : to_opmath(x);
}

void check_map(const ArgumentChecker& check, const hash_ops::State& map) {
  hash_ops::check_state(check, map);
  check.require(map.keys.sym_size(1) == kAxes, "keys", map.keys.sym_sizes(), "have 3 columns");
}

void check_map(const ArgumentChecker& check, const hash_ops::State& map, const at::Tensor& x) {
  check_map(check, map);
  check.same_device("x", x, "keys", map.keys);
}

void check_field(const ArgumentChecker& check, std::string_view name, const at::Tensor& field,
                 int64_t grid_dim, const at::Tensor& x) {
  const int64_t cells = Geometry{grid_dim}.block_cells();
  check.require(field.dim() == 3 && field.sym_size(0) > 0 && are_equal(field.sym_size(1), cells),
                name, field.sym_sizes(), "have shape (capacity, ", cells, ", F)");
  check.floating(name, field);
  check.same_device(name, field, "x", x);
}

void check_blend(const ArgumentChecker& check, const at::Tensor& field, const at::Tensor& x,
                 const at::Tensor& blocks, const at::Tensor& grad, const at::Tensor& direction,
                 const at::Tensor& slopes, Mode mode) {
  const auto check_rows = [&](std::string_view name, const at::Tensor& tensor,
                              c10::SymIntArrayRef row, at::ScalarType dtype) {
    if (!tensor.defined()) return;
    check.rows(name, tensor, x.sym_size(0), row);
    check.dtype(name, tensor, dtype);
    check.same_device(name, tensor, "x", x);
  };
  check_rows("blocks", blocks, {corners_of(mode)}, at::kInt);
  check_rows("grad", grad, {field.sym_size(2)}, opmath_type(field));
  check_rows("direction", direction, {kAxes}, opmath_type(field));
  check_rows("slopes", slopes, {kAxes, field.sym_size(2)}, opmath_type(field));
}

void check_grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, double cell_size, at::ArrayRef<double> origin,
                       int64_t extent, at::IntArrayRef extents, int64_t max_blocks) {
  // One point's dilation beyond this would not fit the largest map.
  constexpr int64_t kMaxDilation = 512;
  const ArgumentChecker check("grid_blocks");
  check_positions(check, "points", points);
  check_geometry(check, {grid_dim, cell_size, origin});
  hash_ops::check_sizes(check, kAxes, 1, dtype);
  check.between("dilation", dilation, 0, kMaxDilation);
  BlockLimits::check(check, extent, extents, max_blocks);
}

}  // namespace sceneops::grid_ops
