#include "ops/grid/reconstruction/checks.h"

#include <cmath>

#include "ops/common/torch/launch.h"
#include "ops/grid/blocks.h"
#include "ops/grid/reconstruction/filter.h"
#include "ops/grid/reconstruction/fusion.h"

namespace sceneops::grid_ops::reconstruction {
namespace {

void check_real(const ArgumentChecker& check, std::string_view name, const at::Tensor& tensor) {
  const bool is_real =
      tensor.is_floating_point() || c10::isIntegralType(tensor.scalar_type(), false);
  check.require_dtype(is_real, name, tensor, "have an integer or floating dtype");
}

void check_finite(const ArgumentChecker& check, std::string_view name, double value) {
  check.require(fits_float32(value), name, value, "be finite in float32");
}

bool is_window(const c10::SymInt& size) {
  return size > 0 && size <= kMaxWindow && size % 2 == 1;
}

void check_rays(const Grid& grid, Part rays_o, Part rays_d) {
  const auto check_rows = [&](std::string_view name, const at::Tensor& rows) {
    check_vectors(grid.check, name, rows);
    check_real(grid.check, name, rows);
    grid.check_device(name, rows);
  };
  check_rows("rays_o", rays_o);
  check_rows("rays_d", rays_d);
  grid.check.require(are_equal(rays_d.sym_size(0), rays_o.sym_size(0)), "rays_d",
                     rays_d.sym_sizes(), "have the shape of rays_o, ", rays_o.sym_sizes());
}

void check_frame(const ArgumentChecker& check, Part depth, Part intrinsics, Part world_to_camera,
                 double truncation, double depth_scale, std::optional<double> depth_max) {
  // Float32 counts this many pixels exactly.
  constexpr int64_t kMaxSide = 1 << 24;
  check.require(depth.dim() == 2 && is_at_most(depth.sym_size(0), kMaxSide) &&
                    is_at_most(depth.sym_size(1), kMaxSide),
                "depth", depth.sym_sizes(), "have shape (H, W), each at most ", kMaxSide);
  check_real(check, "depth", depth);
  const auto check_matrix = [&](std::string_view name, const at::Tensor& matrix, int64_t columns,
                                std::string_view shapes) {
    check.require(matrix.dim() == 2 && matrix.sym_size(1) == columns &&
                      (matrix.sym_size(0) == kAxes || matrix.sym_size(0) == columns),
                  name, matrix.sym_sizes(), "have shape ", shapes);
    check_real(check, name, matrix);
    check.require(matrix.device().is_cpu() || matrix.device() == depth.device(), name,
                  matrix.device(), "be on the CPU or on the device of depth, ", depth.device());
  };
  check_matrix("intrinsics", intrinsics, kAxes, "(3, 3)");
  check_matrix("world_to_camera", world_to_camera, kAxes + 1, "(4, 4) or (3, 4)");
  check_positive(check, "truncation", truncation);
  check_positive(check, "depth_scale", depth_scale);
  if (depth_max) check.require(*depth_max > 0, "depth_max", *depth_max, "be positive");
}

}  // namespace

Grid::Grid(std::string_view operator_name, Part slots, Part keys, Part live, Part meta,
           const Geometry& geometry, hash_ops::Access access)
    : check(operator_name), map_{&slots, keys, &live, nullptr, &meta, access}, geometry_(geometry) {
  check_geometry(check, geometry);
  check_map(check, map_);
}

void Grid::check_device(std::string_view name, const at::Tensor& tensor) const {
  check.same_device(name, tensor, "keys", keys());
}

void Grid::check_cells(std::string_view name, const at::Tensor& field, bool has_channels) const {
  const c10::SymInt capacity = keys().sym_size(0);
  const int64_t cells = geometry_.block_cells();
  check.require(field.dim() == (has_channels ? 3 : 2) && are_equal(field.sym_size(0), capacity) &&
                    are_equal(field.sym_size(1), cells),
                name, field.sym_sizes(), "have shape (", capacity, ", ", cells,
                has_channels ? ", F)" : ")");
  check_device(name, field);
}

void require_waiting(const ArgumentChecker& check, c10::Device device) {
  TORCH_CHECK(may_synchronize(device), "sceneops: a CUDA graph cannot capture ",
              check.operator_name(), ", which waits for the size of its result");
}

void check_near_far(const Grid& grid, Part rays_o, Part rays_d, double t_min, double t_max) {
  check_rays(grid, rays_o, rays_d);
  check_finite(grid.check, "t_min", t_min);
  grid.check.require(t_max >= t_min, "t_max", t_max, "be at least t_min, ", t_min);
}

void check_ray_sample(const Grid& grid, Part rays_o, Part rays_d, Part rays_near, Part rays_far,
                      int64_t max_samples_per_ray) {
  // Float32 counts this many steps exactly.
  constexpr int64_t kMaxSamples = 1 << 24;
  check_rays(grid, rays_o, rays_d);
  const auto check_times = [&](std::string_view name, const at::Tensor& times) {
    grid.check.require(times.dim() == 1 && are_equal(times.sym_size(0), rays_o.sym_size(0)), name,
                       times.sym_sizes(), "have shape (", rays_o.sym_size(0), ",)");
    check_real(grid.check, name, times);
    grid.check_device(name, times);
  };
  check_times("rays_near", rays_near);
  check_times("rays_far", rays_far);
  grid.check.between("max_samples_per_ray", max_samples_per_ray, 1, kMaxSamples);
}

void check_places(const Grid& grid, Part picks, Part fractions) {
  const ArgumentChecker& check = grid.check;
  check.require(picks.dim() == 1, "picks", picks.sym_sizes(), "have shape (N,)");
  check.dtype("picks", picks, at::kLong);
  check.shape("fractions", fractions, {picks.sym_size(0), kAxes}, "a position for each pick");
  check.require_dtype(
      fractions.scalar_type() == at::kFloat || fractions.scalar_type() == at::kDouble, "fractions",
      fractions, "have dtype float32 or float64");
  grid.check_device("picks", picks);
  grid.check_device("fractions", fractions);
}

void check_convolution(const Grid& grid, Part inputs, Part weights) {
  grid.check_cells("inputs", inputs, true);
  grid.check.floating("inputs", inputs);
  const auto size = [&](int dim) { return weights.sym_size(dim); };
  grid.check.require(weights.dim() == 4 && is_window(size(0)) && size(1) == size(0) &&
                         size(2) == size(0) && size(3) == inputs.sym_size(2),
                     "weights", weights.sym_sizes(), "have shape (K, K, K, ", inputs.sym_size(2),
                     ") with K odd and at most ", kMaxWindow);
  grid.check.floating("weights", weights);
  grid.check_device("weights", weights);
}

void check_gaussian_filter(const Grid& grid, Part inputs, int64_t size, double sigma) {
  grid.check_cells("inputs", inputs, true);
  grid.check.floating("inputs", inputs);
  grid.check.require(is_window(size), "size", size, "be odd and lie between 1 and ", kMaxWindow);
  check_positive(grid.check, "sigma", sigma);
}

void check_marching_cubes(const Grid& grid, Part tsdfs, Part weights, double iso_value,
                          double weight_thr) {
  grid.check_cells("tsdfs", tsdfs, false);
  grid.check.floating("tsdfs", tsdfs);
  grid.check_cells("weights", weights, false);
  if (weights.scalar_type() != at::kBool) check_real(grid.check, "weights", weights);
  check_finite(grid.check, "iso_value", iso_value);
  grid.check.require(!std::isnan(weight_thr), "weight_thr", weight_thr, "be a number");
}

void check_integrate(const Grid& grid, Part embeddings, Part depth, Part intrinsics,
                     Part world_to_camera, double truncation, Part color, double depth_scale,
                     std::optional<double> depth_max) {
  const ArgumentChecker& check = grid.check;
  grid.check_cells("embeddings", embeddings, true);
  check.floating("embeddings", embeddings);
  check.require(embeddings.sym_size(2) >= (color.defined() ? kColouredChannels : kPlainChannels),
                "embeddings", embeddings.sym_sizes(), "have at least ",
                color.defined() ? "5 channels, for distance, weight and RGB"
                                : "2 channels, for distance and weight");
  grid.check_device("depth", depth);
  check_frame(check, depth, intrinsics, world_to_camera, truncation, depth_scale, depth_max);
  if (!color.defined()) return;
  check.shape("color", color, {depth.sym_size(0), depth.sym_size(1), 3}, "depth with 3 channels");
  check.require_dtype(color.scalar_type() == at::kByte || color.is_floating_point(), "color", color,
                      "have dtype uint8 or a floating one");
  grid.check_device("color", color);
}

void require_room_in_means(const Grid& grid, Part embeddings, Part live) {
  if (embeddings.element_size() > 2 || !may_synchronize(embeddings.device())) return;
  // An eighth of what each type can count. Later samples' shares would mostly round away.
  const int most = embeddings.scalar_type() == at::kHalf ? 256 : 32;
  const at::Tensor is_full = embeddings.detach().select(2, kWeightChannel).ge(most).any(1);
  grid.check.require(!is_full.logical_and(live).any().item<bool>(), "embeddings",
                     ArgumentChecker::dtype_name(embeddings.scalar_type()),
                     "be float32 or float64, as with grid.float(), to average more than ", most,
                     " frames in a cell");
}

void check_depth_blocks(Part depth, Part intrinsics, Part world_to_camera, int64_t grid_dim,
                        at::ScalarType dtype, double truncation, double depth_scale,
                        std::optional<double> depth_max, double cell_size,
                        at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                        int64_t max_blocks) {
  const ArgumentChecker check("grid_depth_blocks");
  check_frame(check, depth, intrinsics, world_to_camera, truncation, depth_scale, depth_max);
  check_geometry(check, {grid_dim, cell_size, origin});
  hash_ops::check_sizes(check, kAxes, 1, dtype);
  BlockLimits::check(check, extent, extents, max_blocks);
}

}  // namespace sceneops::grid_ops::reconstruction
