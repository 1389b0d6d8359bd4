// The refusal that operators share whose result has a size that depends on the data.

#pragma once

#include <string_view>

#include "ops/common/torch/launch.h"

namespace sceneops {

// Call it before the first launch: a wait would spoil the capture, with an error that names no
// operator. `fixed_shape_form` is the operator to use instead, if there is one.
inline void check_not_capturing(std::string_view operator_name, c10::Device device,
                                std::string_view fixed_shape_form = "") {
  TORCH_CHECK(may_synchronize(device), "sceneops: a CUDA graph cannot capture ", operator_name,
              ", which waits for the size of its result", fixed_shape_form.empty() ? "" : "; use ",
              fixed_shape_form);
}

}  // namespace sceneops
