// A grid's geometry reaches the operators as numbers, and its checkpoints as a tensor. That holds
// the bits of four doubles as int64, which no cast of a model to another float type touches.

#pragma once

#include <ATen/core/Tensor.h>

namespace sceneops::grid_ops {

// Raises unless `stored` holds this cell size and origin. On CUDA it waits only if the tensor is
// new or has been written to, and never during a capture.
void check_stored_geometry(const at::Tensor& stored, double cell_size, at::ArrayRef<double> origin);

}  // namespace sceneops::grid_ops
