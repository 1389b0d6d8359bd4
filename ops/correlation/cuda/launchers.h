// The boundary between torch and the CUDA kernels. Launchers see pointers, sizes and a stream; they
// allocate nothing and never wait. kernels.h states what each requires of its tensors.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/cuda/runtime.h"
#include "ops/correlation/bilinear.h"
#include "ops/correlation/cuda/plan.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

struct StencilForward {
  Dtype dtype;
  Stencil stencil;
  Epilogue epilogue;
  Accessor input1;
  Accessor input2;
  Accessor output;
};

// Index 0 is input1's side and index 1 is input2's.
struct StencilBackward {
  Dtype dtype;
  Stencil stencil;
  Epilogue epilogue;
  Accessor grad;
  Accessor signs;
  Accessor inputs[2];
  Accessor gradients[2];

  int sides() const { return (gradients[0].data != nullptr) + (gradients[1].data != nullptr); }
};

// float32 and float64, by fused multiply-adds. The backward pass takes no `signs`.
cudaError_t launch_fma_forward(const StencilForward& task, const Plan& plan, const Gpu& gpu);
cudaError_t launch_fma_backward(const StencilBackward& task, const Plan& plan, const Gpu& gpu);

// Half types, on tensor cores; only where has_mma_kernels().
bool has_mma_kernels();
cudaError_t launch_mma_forward(const StencilForward& task, const Plan& plan, const Gpu& gpu);
cudaError_t launch_mma_backward(const StencilBackward& task, const Plan& plan, const Gpu& gpu);

struct WindowTask {
  Dtype dtype;
  Geometry geometry;
  const void* source;
  void* target;
};

cudaError_t launch_sum_windows(const WindowTask& task, const Gpu& gpu);
cudaError_t launch_spread_windows(const WindowTask& task, const Gpu& gpu);

// The direct kernels take channels-last inputs and gradients, of the wide type.
struct DirectForward {
  Dtype dtype;
  Geometry geometry;
  Accessor input1;
  Accessor input2;
  void* output;
};

struct DirectBackward {
  Dtype dtype;
  Geometry geometry;
  int side;
  const void* grad;
  Accessor other_input;
  Accessor gradient;
};

cudaError_t launch_direct_forward(const DirectForward& task, const Gpu& gpu);
cudaError_t launch_direct_backward(const DirectBackward& task, const Gpu& gpu);

struct WarpTask {
  Dtype dtype;
  Dtype flow_dtype;
  NchwSizes sizes;
  WarpOptions options;
  Accessor input;
  Accessor flow;

  int64_t pixels() const { return sizes.images * sizes.height * sizes.width; }

  // A sample's cell is the pixel of its first corner, which may lie one step before the image.
  SCENEOPS_INLINE int64_t cell(int64_t image, int y, int x) const {
    return (image * (sizes.height + 1) + y + 1) * (sizes.width + 1) + x + 1;
  }
  SCENEOPS_INLINE int64_t cells() const { return cell(sizes.images, -1, -1); }
};

cudaError_t launch_warp_forward(const WarpTask& task, const Accessor& output, const Gpu& gpu);

// Adds atomically to `grad_input`, which has the wide type. Either gradient may be left out.
cudaError_t launch_warp_backward(const WarpTask& task, const Accessor& grad,
                                 const Accessor& grad_input, const Accessor& grad_flow,
                                 const Gpu& gpu);

// The repeatable form of the input's gradient. The first launch writes each pixel's cell, or
// cells() for a masked one. The second takes the pixels sorted by cell, and where each cell starts.
cudaError_t launch_warp_cells(const WarpTask& task, int64_t* cells, const Gpu& gpu);
cudaError_t launch_warp_gather(const WarpTask& task, const Accessor& grad,
                               const int64_t* sorted_pixels, const int64_t* cell_starts,
                               const Accessor& grad_input, const Gpu& gpu);

}  // namespace sceneops::correlation_ops
