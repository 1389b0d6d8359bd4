// Input checks and output shapes, the same for CPU, CUDA and Meta. Each function checks one
// operator's arguments and returns its results, not yet filled.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "ops/correlation/correlation.h"
#include "ops/correlation/options.h"

namespace sceneops::correlation_ops {

// The gradients of an operator's two inputs. One that was not asked for is undefined.
using Gradients = std::array<at::Tensor, 2>;

at::Tensor check_correlation(const at::Tensor& input1, const at::Tensor& input2,
                             const CorrelationOptions& options);
Gradients check_correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                     const at::Tensor& input2, const CorrelationOptions& options,
                                     GradientMask output_mask);

at::Tensor check_cost_volume(const at::Tensor& input1, const at::Tensor& input2,
                             const CostVolumeOptions& options);
Gradients check_cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                     const at::Tensor& input2,
                                     const std::optional<at::Tensor>& output,
                                     const CostVolumeOptions& options, GradientMask output_mask);

at::Tensor check_warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                      double mask_threshold);
Gradients check_warp_backward(const at::Tensor& grad, const at::Tensor& input,
                              const at::Tensor& flow, double flow_scale, double mask_threshold,
                              GradientMask output_mask);

}  // namespace sceneops::correlation_ops
