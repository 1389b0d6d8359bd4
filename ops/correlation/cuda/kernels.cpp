// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/correlation/kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/leaky_relu_backward.h>
#include <ATen/ops/searchsorted.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/cuda/launchers.h"

namespace sceneops::correlation_ops {
namespace {

// GPUs before sm_80 run half types through the float32 kernels.
bool needs_widening(const at::Tensor& input) {
  return is_half(dtype_of(input)) && !has_mma_kernels();
}

PlanRequest request_for(const Stencil& stencil, const at::Tensor& input, int sides,
                        const Gpu& gpu) {
  return {stencil, dtype_of(input),     is_channels_last(accessor_of(input), stencil),
          sides,   gpu.multiprocessors, gpu.shared_bytes};
}

at::Tensor wide_channels_last(const at::Tensor& input) {
  return contiguous_as(input, opmath_type(input), at::MemoryFormat::ChannelsLast);
}

WindowTask window_task(const Geometry& geometry, const at::Tensor& source,
                       const at::Tensor& target) {
  return {dtype_of(source), geometry, source.const_data_ptr(), target.mutable_data_ptr()};
}

WarpTask warp_task(const WarpOptions& options, const at::Tensor& input, const at::Tensor& flow) {
  return {dtype_of(input), dtype_of(flow),     sizes_of(input),
          options,         accessor_of(input), accessor_of(flow)};
}

// Sorts the pixels by the cell that they sample, so that each input pixel can gather its own terms.
void gather_input_gradient(const WarpTask& task, const at::Tensor& grad,
                           const at::Tensor& grad_input, const Gpu& gpu) {
  const at::Tensor cells = grad.new_empty({task.pixels()}, grad.options().dtype(at::kLong));
  check(launch_warp_cells(task, cells.mutable_data_ptr<int64_t>(), gpu));
  const auto [sorted_cells, sorted_pixels] = cells.sort(/*stable=*/true, 0, false);
  const at::Tensor starts =
      at::searchsorted(sorted_cells, at::arange(task.cells() + 1, cells.options()));
  check(launch_warp_gather(task, accessor_of(grad), sorted_pixels.const_data_ptr<int64_t>(),
                           starts.const_data_ptr<int64_t>(), accessor_of(grad_input), gpu));
}

}  // namespace

template <>
void CudaKernels::stencil_forward(const Stencil& stencil, const Epilogue& epilogue,
                                  const at::Tensor& input1, const at::Tensor& input2,
                                  const at::Tensor& output) {
  const GpuScope scope(input1.device());
  if (needs_widening(input1)) {
    const OutputBuffer sums(output, at::kFloat, at::MemoryFormat::Contiguous);
    stencil_forward(stencil, epilogue, to_opmath(input1), to_opmath(input2), sums.tensor());
    return sums.copy_back();
  }
  const Gpu gpu = scope.gpu();
  const at::Tensor planes =
      output.view({stencil.images, stencil.shifts(), stencil.height, stencil.width});
  const StencilForward task{
      dtype_of(input1),   stencil, epilogue, accessor_of(input1), accessor_of(input2),
      accessor_of(planes)};
  const PlanRequest request = request_for(stencil, input2, 1, gpu);
  check(is_half(task.dtype) ? launch_mma_forward(task, MmaForward::plan(request), gpu)
                            : launch_fma_forward(task, FmaForward::plan(request), gpu));
}

template <>
void CudaKernels::stencil_backward(const Stencil& stencil, const Epilogue& epilogue,
                                   const at::Tensor& grad, const at::Tensor& signs,
                                   const at::Tensor& input1, const at::Tensor& input2,
                                   const Gradients& gradients) {
  const GpuScope scope(input1.device());
  if (needs_widening(input1)) {
    const OutputBuffer first(gradients[0]);
    const OutputBuffer second(gradients[1]);
    stencil_backward(stencil, epilogue, to_opmath(grad), to_opmath(signs), to_opmath(input1),
                     to_opmath(input2), {first.tensor(), second.tensor()});
    first.copy_back();
    return second.copy_back();
  }
  if (signs.defined() && !is_half(dtype_of(input1))) {
    // The multiply-add kernel reads each weight several times, so one pass beforehand costs less.
    const at::Tensor weights = at::leaky_relu_backward(grad, signs, epilogue.negative_slope, false);
    return stencil_backward(stencil, epilogue, weights.contiguous(), {}, input1, input2, gradients);
  }
  // Spelled out, because torch leaves the stride of a dimension of size 1 arbitrary.
  const auto planes_of = [&](const at::Tensor& tensor) {
    const Accessor maps = accessor_of(tensor);
    return Accessor{maps.data, maps.image_stride, stencil.pixels(), stencil.width, 1};
  };
  const Gpu gpu = scope.gpu();
  const StencilBackward task{dtype_of(input1),
                             stencil,
                             epilogue,
                             planes_of(grad),
                             planes_of(signs),
                             {accessor_of(input1), accessor_of(input2)},
                             {accessor_of(gradients[0]), accessor_of(gradients[1])}};
  const PlanRequest request = request_for(stencil, input2, task.sides(), gpu);
  check(is_half(task.dtype) ? launch_mma_backward(task, MmaBackward::plan(request), gpu)
                            : launch_fma_backward(task, FmaBackward::plan(request), gpu));
}

template <>
void CudaKernels::sum_windows(const Geometry& geometry, const at::Tensor& planes,
                              const at::Tensor& sums) {
  const GpuScope scope(planes.device());
  check(launch_sum_windows(window_task(geometry, planes, sums), scope.gpu()));
}

template <>
void CudaKernels::spread_windows(const Geometry& geometry, const at::Tensor& sums,
                                 const at::Tensor& planes) {
  const GpuScope scope(sums.device());
  check(launch_spread_windows(window_task(geometry, sums, planes), scope.gpu()));
}

template <>
void CudaKernels::direct_forward(const Geometry& geometry, const at::Tensor& input1,
                                 const at::Tensor& input2, const at::Tensor& output) {
  const GpuScope scope(input1.device());
  const at::Tensor first = wide_channels_last(input1);
  const at::Tensor second = wide_channels_last(input2);
  const DirectForward task{dtype_of(output), geometry, accessor_of(first), accessor_of(second),
                           output.mutable_data_ptr()};
  check(launch_direct_forward(task, scope.gpu()));
}

template <>
void CudaKernels::direct_backward(const Geometry& geometry, const at::Tensor& grad,
                                  const at::Tensor& input1, const at::Tensor& input2,
                                  const Gradients& gradients) {
  const GpuScope scope(input1.device());
  for (const int side : {0, 1}) {
    if (!gradients[side].defined()) continue;
    const at::Tensor other = wide_channels_last(side == 0 ? input2 : input1);
    const OutputBuffer gradient(gradients[side], grad.scalar_type(),
                                at::MemoryFormat::ChannelsLast);
    const DirectBackward task{
        dtype_of(grad),        geometry,           side,
        grad.const_data_ptr(), accessor_of(other), accessor_of(gradient.tensor())};
    check(launch_direct_backward(task, scope.gpu()));
    gradient.copy_back();
  }
}

template <>
void CudaKernels::warp_forward(const WarpOptions& options, const at::Tensor& input,
                               const at::Tensor& flow, const at::Tensor& output) {
  const GpuScope scope(input.device());
  check(launch_warp_forward(warp_task(options, input, flow), accessor_of(output), scope.gpu()));
}

template <>
void CudaKernels::warp_backward(const WarpOptions& options, const at::Tensor& grad,
                                const at::Tensor& input, const at::Tensor& flow,
                                const Gradients& gradients) {
  const GpuScope scope(input.device());
  const Gpu gpu = scope.gpu();
  const WarpTask task = warp_task(options, input, flow);
  const bool gathers = gradients[0].defined() && at::globalContext().deterministicAlgorithms();
  if (gathers) gather_input_gradient(task, grad, gradients[0], gpu);

  const OutputBuffer sums(gathers ? at::Tensor() : gradients[0]);
  if (sums.tensor().defined()) {
    sums.tensor().zero_();
  } else if (!gradients[1].defined()) {
    return;
  }
  check(launch_warp_backward(task, accessor_of(grad), accessor_of(sums.tensor()),
                             accessor_of(gradients[1]), gpu));
  sums.copy_back();
}

}  // namespace sceneops::correlation_ops
