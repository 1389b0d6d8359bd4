// grid_marching_cubes: counts each tile's vertices and triangles, waits once for their prefix sum,
// and writes them. marching_cubes.h describes the method.

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

void check_marching_cubes(const Grid& grid, const at::Tensor& tsdfs, const at::Tensor& weights,
                          double iso_value, double weight_thr) {
  grid.check_cells("tsdfs", tsdfs, false);
  grid.check.floating("tsdfs", tsdfs);
  grid.check_cells("weights", weights, false);
  if (weights.scalar_type() != at::kBool) check_real(grid.check, "weights", weights);
  grid.check.require(fits_float32(iso_value), "iso_value", iso_value, "be finite in float32");
  grid.check.require(!std::isnan(weight_thr), "weight_thr", weight_thr, "be a number");
}

void only_check_marching_cubes(const at::Tensor& tsdfs, const at::Tensor& weights,
                               const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                               double iso_value, double weight_thr, bool /*vertices_only*/,
                               double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_marching_cubes", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_marching_cubes(grid, tsdfs, weights, iso_value, weight_thr);
}

GridMesh marching_cubes_kernel(const at::Tensor& tsdfs, const at::Tensor& weights,
                               const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                               double iso_value, double weight_thr, bool vertices_only,
                               double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_marching_cubes", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_marching_cubes(grid, tsdfs, weights, iso_value, weight_thr);
  check_not_capturing(grid.check.operator_name(), keys.device());

  const at::ScalarType type = opmath_type(tsdfs);
  // With their strides, so that a channel of the embeddings needs no copy.
  const at::Tensor fields[] = {tsdfs.detach().to(type), weights.detach().to(type)};
  const auto values_of = [](const at::Tensor& field) {
    return CellValues{field.const_data_ptr(), field.stride(0), field.stride(1)};
  };
  const auto side = static_cast<int>(grid_dim);
  const int runs_per_line = ceil_div(side, kRunCells);
  const int runs_per_block = runs_per_line * side * side;
  const int64_t runs = keys.size(0) * runs_per_block;
  const int64_t tiles = ceil_div(runs, kTileRuns);
  const at::Tensor neighbours = allocate({keys.size(0), kNeighbours}, at::kInt, keys);
  const at::Tensor classes = allocate({runs}, at::kShort, keys);
  const at::Tensor marks = allocate({tiles, kTileRuns}, at::kInt, keys);
  const at::Tensor run_starts = allocate({tiles, kTileRuns}, at::kInt, keys);
  const at::Tensor sums = allocate({1 + 2 * tiles}, at::kLong, keys);
  MarchingCubesParams params{grid.volume(),
                             values_of(fields[0]),
                             values_of(fields[1]),
                             dtype_of(fields[0]),
                             Constant::of(iso_value),
                             Constant::of(weight_thr),
                             vertices_only,
                             Divider(runs_per_line),
                             Divider(runs_per_block),
                             runs,
                             tiles,
                             address<int>(neighbours),
                             address<uint16_t>(classes),
                             address<Marks>(marks),
                             address<Counts>(run_starts),
                             address<int64_t>(sums)};
  on_device(keys.device(), [&](auto device) { count_mesh(device, params); });

  // The flag, the number of vertices, and that of vertices and triangles together.
  const at::Tensor totals = sums.cumsum_(0).slice(0, 0, std::nullopt, tiles).cpu();
  require_float32_reach(grid.check, totals[0].item().toLong() == 0);
  const int64_t vertex_count = totals[1].item().toLong();
  const int64_t total = totals[2].item().toLong();
  const at::Tensor vertices = allocate({vertex_count, kAxes}, type, keys);
  const at::Tensor triangles = allocate({total - vertex_count, 3}, at::kLong, keys);
  params.vertices = address<void>(vertices);
  params.triangles = address<int64_t>(triangles);
  if (total > 0) on_device(keys.device(), [&](auto device) { write_mesh(device, params); });
  return {vertices, triangles};
}

}  // namespace
}  // namespace grid_ops

GridMesh grid_marching_cubes(const at::Tensor& tsdfs, const at::Tensor& weights,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                             double iso_value, double weight_thr, bool vertices_only,
                             double cell_size, at::ArrayRef<double> origin) {
  return call<grid_marching_cubes>(tsdfs, weights, slots, keys, live, meta, grid_dim, iso_value,
                                   weight_thr, vertices_only, cell_size, origin);
}

template <>
Implementation<grid_marching_cubes> implementation() {
  return {.kernel = grid_ops::marching_cubes_kernel,
          .skips_autograd = true,
          .check = grid_ops::only_check_marching_cubes};
}

}  // namespace sceneops
