// The public functions go through the dispatcher, so C++ callers get autograd and tracing.

#include "ops/grid/grid.h"

#include "ops/common/find_operator.h"

namespace sceneops {

GridQuery grid_query(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, int64_t grid_dim) {
  static const auto op = find_operator("sceneops::grid_query", grid_query);
  return op.call(x, slots, keys, meta, grid_dim);
}

GridSamples grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& meta, int64_t grid_dim,
                             std::string_view interpolation, double cell_size,
                             at::ArrayRef<double> origin, bool mask_all_corners,
                             const std::optional<at::Tensor>& geometry) {
  static const auto op = find_operator("sceneops::grid_interpolate", grid_interpolate);
  return op.call(embeddings, x, slots, keys, meta, grid_dim, interpolation, cell_size, origin,
                 mask_all_corners, geometry);
}

at::Tensor grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, bool bidirectional, double cell_size,
                       at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                       int64_t max_blocks) {
  static const auto op = find_operator("sceneops::grid_blocks", grid_blocks);
  return op.call(points, grid_dim, dtype, dilation, bidirectional, cell_size, origin, extent,
                 extents, max_blocks);
}

at::Tensor grid_cell_to_world(const at::Tensor& cells, at::ScalarType dtype, double cell_size,
                              at::ArrayRef<double> origin) {
  static const auto op = find_operator("sceneops::grid_cell_to_world", grid_cell_to_world);
  return op.call(cells, dtype, cell_size, origin);
}

TensorTriple _grid_locate(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                          const at::Tensor& meta, int64_t grid_dim) {
  static const auto op = find_operator("sceneops::_grid_locate", _grid_locate);
  return op.call(x, slots, keys, meta, grid_dim);
}

GridTrace _grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                            const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                            int64_t grid_dim, std::string_view interpolation, double cell_size,
                            at::ArrayRef<double> origin, bool mask_all_corners,
                            std::array<bool, 2> keep) {
  static const auto op = find_operator("sceneops::_grid_interpolate", _grid_interpolate);
  return op.call(embeddings, x, slots, keys, meta, grid_dim, interpolation, cell_size, origin,
                 mask_all_corners, keep);
}

TensorTriple _grid_blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                         const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                         const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                         std::string_view interpolation, double cell_size,
                         at::ArrayRef<double> origin, std::array<bool, 3> output_mask) {
  static const auto op = find_operator("sceneops::_grid_blend", _grid_blend);
  return op.call(field, x, blocks, grad, direction, slopes, grid_dim, interpolation, cell_size,
                 origin, output_mask);
}

}  // namespace sceneops
