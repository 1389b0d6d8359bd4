#pragma once

#include "ops/common/tensor_maps.h"
#include "ops/voxel/jobs.h"

namespace sceneops::voxel_ops {

// Every axis but the last counts rows. There is a column at least.
inline Matrix matrix_of(const at::Tensor& tensor) {
  return {address<void>(tensor), tensor.numel() / tensor.size(-1), tensor.size(-1),
          static_cast<int>(tensor.element_size())};
}

}  // namespace sceneops::voxel_ops
