// RoIAlign: pools each region of a feature map into a fixed grid of bins.
//
// Runs on CPU and CUDA, in float16, bfloat16, float32 and float64, with any strides. Half types
// multiply and sum in float32. Nothing waits for the device, so a CUDA graph can capture both
// passes.

#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

#include "../common/export.h"

namespace sceneops {

// Pools `input` (N, C, H, W) over `rois` (K, 5: image index, x1, y1, x2, y2) into a contiguous
// (K, C, pooled_height, pooled_width). `rois` has the input's dtype, or float32 beside a half type.
//
// Corners are multiplied by `spatial_scale`, then moved by -0.5 if `aligned`. A bin is the mean of
// `sampling_ratio` bilinear samples along each axis, or of about one a pixel if that is not
// positive. A roi that is not finite, or whose image index is out of range, gives zeros. Values and
// gradients repeat bit for bit.
SCENEOPS_API at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois,
                                  double spatial_scale, c10::SymInt pooled_height,
                                  c10::SymInt pooled_width, int64_t sampling_ratio, bool aligned);

// Pools each roi from one of up to 8 `levels` of a feature pyramid, (N, C, H, W) each and the
// finest first, with that level's entry of `spatial_scales`. `rois` is (K, 5), or (N, K, 4) with K
// boxes for each image, which give N * K results.
//
// A roi's level is torchvision's: floor(canonical_level + log2(sqrt(area) / canonical_scale)),
// clamped to -log2 of the first and the last scale, and counted from the first. Among several
// levels, a roi whose area is negative or whose level is missing gives zeros.
SCENEOPS_API at::Tensor multiscale_roi_align(at::TensorList levels, const at::Tensor& rois,
                                             c10::ArrayRef<double> spatial_scales,
                                             c10::SymInt pooled_height, c10::SymInt pooled_width,
                                             int64_t sampling_ratio, bool aligned,
                                             double canonical_scale = 224,
                                             int64_t canonical_level = 4);

// `roi_align` with the largest of a bin's samples, which skips NaN, in place of their mean. The
// first such sample gets the gradient. On CUDA that uses atomics, unless deterministic algorithms
// are on.
SCENEOPS_API at::Tensor roi_align_max(const at::Tensor& input, const at::Tensor& rois,
                                      double spatial_scale, c10::SymInt pooled_height,
                                      c10::SymInt pooled_width, int64_t sampling_ratio,
                                      bool aligned);

// The maxima, and where their samples lie: the int64 index of the upper left pixel in the flattened
// input, or -1 off the map; and along a last axis the distances from it, down and to the right.
using RoiMaxima = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

SCENEOPS_API RoiMaxima _roi_align_max(const at::Tensor& input, const at::Tensor& rois,
                                      double spatial_scale, c10::SymInt pooled_height,
                                      c10::SymInt pooled_width, int64_t sampling_ratio,
                                      bool aligned);

// The gradient of `roi_align`'s `input`: a contiguous (batch_size, channels, height, width).
SCENEOPS_API at::Tensor _roi_align_backward(const at::Tensor& grad, const at::Tensor& rois,
                                            double spatial_scale, c10::SymInt pooled_height,
                                            c10::SymInt pooled_width, c10::SymInt batch_size,
                                            c10::SymInt channels, c10::SymInt height,
                                            c10::SymInt width, int64_t sampling_ratio,
                                            bool aligned);

}  // namespace sceneops
