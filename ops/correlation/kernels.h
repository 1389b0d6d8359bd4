// The family's kernel entry points. Arguments have been checked, and no tensor is empty. Results
// need no initial value, unless noted. In a backward pass, side 0 is input1 and side 1 is input2.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/correlation/bilinear.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

// The stencil kernels take half types only where they can use tensor cores. Features and their
// gradients may have any strides. `output`, `grad` and `signs` are (N, shifts, H, W), and each of
// their images is contiguous.
constexpr bool has_mma_kernels(Cpu /*cpu*/) {
  return false;
}
bool has_mma_kernels(const Gpu& gpu);

struct StencilForwardParams {
  Dtype dtype;
  Stencil stencil;
  Epilogue epilogue;
  Accessor input1;
  Accessor input2;
  Accessor output;
};

void stencil_forward(Cpu cpu, const StencilForwardParams& params);
void stencil_forward(const Gpu& gpu, const StencilForwardParams& params);

struct StencilBackwardParams {
  Dtype dtype;
  Stencil stencil;
  Epilogue epilogue;
  Accessor grad;
  // Optional: positive where the leaky ReLU let the sum through. On CUDA, only for half types.
  Accessor signs;
  Accessor inputs[2];     // Each is read only for the other's gradient.
  Accessor gradients[2];  // One of them may be absent.

  int gradient_count() const {
    return (gradients[0].data != nullptr) + (gradients[1].data != nullptr);
  }
};

void stencil_backward(Cpu cpu, const StencilBackwardParams& params);
void stencil_backward(const Gpu& gpu, const StencilBackwardParams& params);

// Both tensors are contiguous, and `dtype` is an opmath type.
struct WindowParams {
  Dtype dtype;
  Geometry geometry;
  const void* source;
  void* target;
};

// From a stencil's output to its sums over windows. spread_windows is the backward pass.
void sum_windows(Cpu cpu, const WindowParams& params);
void sum_windows(const Gpu& gpu, const WindowParams& params);
void spread_windows(Cpu cpu, const WindowParams& params);
void spread_windows(const Gpu& gpu, const WindowParams& params);

// The direct kernels compute any correlation term by term, in an opmath type. `output` and `grad`
// are contiguous, and `gradient` is dense. On CUDA, the inputs and `gradient` are NHWC.
struct DirectForwardParams {
  Dtype dtype;
  Geometry geometry;
  Accessor input1;
  Accessor input2;
  void* output;
};

void direct_forward(Cpu cpu, const DirectForwardParams& params);
void direct_forward(const Gpu& gpu, const DirectForwardParams& params);

struct DirectBackwardParams {
  Dtype dtype;
  Geometry geometry;
  int side;
  const void* grad;
  Accessor other_input;
  Accessor gradient;
};

void direct_backward(Cpu cpu, const DirectBackwardParams& params);
void direct_backward(const Gpu& gpu, const DirectBackwardParams& params);

// CUDA takes any dtype and strides. On the CPU both dtypes are the same opmath type, and `input`,
// `values` and `grad_input` are dense and in one memory format.
struct WarpParams {
  Dtype dtype;
  Dtype flow_dtype;
  NchwSizes sizes;
  WarpOptions options;
  Accessor input;
  Accessor flow;
  Accessor values;  // The output, or its gradient.
  Accessor grad_input{};
  Accessor grad_flow{};

  int64_t pixels() const { return sizes.images * sizes.height * sizes.width; }

  // A sample's cell is the pixel of its first corner, which may lie one step before the image.
  SCENEOPS_INLINE int64_t cell(int64_t image, int y, int x) const {
    return (image * (sizes.height + 1) + y + 1) * (sizes.width + 1) + x + 1;
  }
  SCENEOPS_INLINE int64_t cells() const { return cell(sizes.images, -1, -1); }
};

void warp_forward(Cpu cpu, const WarpParams& params);
void warp_forward(const Gpu& gpu, const WarpParams& params);

// Adds to `grad_input`, which has the opmath type; on CUDA, atomically. Either gradient may be
// absent. `input` is read only for `grad_flow`.
void warp_backward(Cpu cpu, const WarpParams& params);
void warp_backward(const Gpu& gpu, const WarpParams& params);

// As warp_backward, but writes `grad_input`, in `dtype`. Its sums have no fixed order either.
bool suits_warp_lists(const WarpParams& params);
void warp_backward_by_lists(const Gpu& gpu, const WarpParams& params);

// The input's gradient without atomics. warp_cells writes each pixel's cell, or cells() for a
// masked one. warp_gather takes the pixels sorted by cell, and writes `grad_input` in `dtype`.
void warp_cells(const Gpu& gpu, const WarpParams& params, int64_t* cells);
void warp_gather(const Gpu& gpu, const WarpParams& params, const int64_t* sorted_pixels,
                 const int64_t* cell_starts);

}  // namespace sceneops::correlation_ops
