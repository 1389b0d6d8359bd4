// The CUDA kernels' entry points. `rois` is contiguous, in the wide type of `scalar`.

#pragma once

#include <cstdint>

#include "ops/common/cuda/gpu.h"
#include "ops/common/maps.h"
#include "ops/roi_align/cuda/layout.h"
#include "ops/roi_align/maximum.h"

namespace sceneops::roi_align_ops {

// Fills the staged_elements(sizes) elements at `target`.
cudaError_t launch_staging(Scalar scalar, const MapSizes& sizes, const Maps& source, void* target,
                           const Gpu& gpu);

cudaError_t launch_forward(Scalar scalar, const Pooling& pooling, const ChunkedMaps& input,
                           const void* rois, void* output, const Gpu& gpu);

int64_t backward_scratch_bytes(Scalar scalar, const Pooling& pooling);

// `grad` is a staged copy. Every element of `grad_input` is written.
cudaError_t launch_backward(Scalar scalar, const Pooling& pooling, const ChunkedMaps& grad,
                            const void* rois, void* scratch, void* grad_input, const Gpu& gpu);

// For float32 or float64.
cudaError_t launch_maximum(Scalar scalar, const MaximumParams& params, const Gpu& gpu);

}  // namespace sceneops::roi_align_ops
