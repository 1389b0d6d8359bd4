#pragma once

#include <ATen/core/Tensor.h>

namespace sceneops {

// A contiguous tensor on the device of `near`, not yet filled. For a device's kernels alone: a
// trace of a composite operator might not see it.
at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near);

}  // namespace sceneops
