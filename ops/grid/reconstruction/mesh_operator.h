// Marching cubes on one device: count, allocate, write.

#pragma once

#include "ops/common/torch/tensors.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
GridMesh marching_cubes(Part tsdfs, Part weights, Part slots, Part keys, Part live, Part meta,
                        int64_t grid_dim, double iso_value, double weight_thr, bool vertices_only,
                        double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_marching_cubes", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_marching_cubes(grid, tsdfs, weights, iso_value, weight_thr);
  require_waiting(grid.check, keys.device());
  const at::ScalarType real = opmath_type(tsdfs);
  // A channel of the embeddings is read where it lies.
  const at::Tensor fields[] = {tsdfs.detach().to(real), weights.detach().to(real)};
  const auto values_of = [](const at::Tensor& field) {
    return CellValues{field.const_data_ptr(), field.stride(0), field.stride(1)};
  };

  const auto side = static_cast<int>(grid_dim);
  const int line_runs = ceil_div(side, kRunCells);
  const int block_runs = line_runs * side * side;
  const int64_t runs = keys.size(0) * block_runs;
  const int64_t tiles = ceil_div(runs, kTileRuns);
  const at::Tensor neighbours = allocate({keys.size(0), kNeighbours}, at::kInt, keys);
  const at::Tensor classes = allocate({runs}, at::kShort, keys);
  const at::Tensor marks = allocate({tiles, kTileRuns}, at::kInt, keys);
  const at::Tensor run_starts = allocate({tiles, kTileRuns}, at::kInt, keys);
  const at::Tensor sums = allocate({1 + 2 * tiles}, at::kLong, keys);
  MeshJob job{grid.volume(),
              values_of(fields[0]),
              values_of(fields[1]),
              real == at::kDouble,
              Constant::of(iso_value),
              Constant::of(weight_thr),
              vertices_only,
              Divider(line_runs),
              Divider(block_runs),
              runs,
              tiles,
              address<int>(neighbours),
              address<uint16_t>(classes),
              address<Marks>(marks),
              address<Counts>(run_starts),
              address<int64_t>(sums),
              nullptr,
              nullptr};
  Kernels<kDevice>::count_mesh(keys.device(), job);

  const at::Tensor ends = sums.cumsum_(0).slice(0, 0, std::nullopt, tiles).cpu();
  require_float32_reach(grid.check, ends[0].item().toLong() == 0);
  const int64_t vertex_count = ends[1].item().toLong();
  const at::Tensor vertices = allocate({vertex_count, kAxes}, real, keys);
  const at::Tensor triangles =
      allocate({ends[2].item().toLong() - vertex_count, 3}, at::kLong, keys);
  job.vertices = address<void>(vertices);
  job.triangles = address<int64_t>(triangles);
  if (vertex_count + triangles.size(0) > 0) Kernels<kDevice>::write_mesh(keys.device(), job);
  return {vertices, triangles};
}

}  // namespace sceneops::grid_ops::reconstruction
