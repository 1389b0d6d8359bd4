// A pixel's flow and its gradient, which have the features' type T or its opmath type.

#pragma once

#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {

template <class T>
__device__ __forceinline__ Sample<OpMath<T>> sample_at(const WarpParams& params, int image, int y,
                                                       int x) {
  const auto flow = [&](int axis) {
    return params.flow_dtype == params.dtype
               ? static_cast<OpMath<T>>(*params.flow.at<T>(image, axis, y, x))
               : *params.flow.at<OpMath<T>>(image, axis, y, x);
  };
  return locate_sample<OpMath<T>>(y, x, flow(1), flow(0), params.sizes.height, params.sizes.width,
                                  params.options.flow_scale, params.options.mask_threshold);
}

// `slope` is the derivative by the sample's position.
template <class T>
__device__ __forceinline__ void write_flow_gradient(const WarpParams& params, int image, int axis,
                                                    int y, int x, OpMath<T> slope) {
  slope *= static_cast<OpMath<T>>(params.options.flow_scale);
  if (params.flow_dtype == params.dtype) {
    *params.grad_flow.at<T>(image, axis, y, x) = static_cast<T>(slope);
  } else {
    *params.grad_flow.at<OpMath<T>>(image, axis, y, x) = slope;
  }
}

}  // namespace sceneops::correlation_ops
