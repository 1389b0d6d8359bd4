// RoIAlign's kernel entry points. Arguments have been checked, and no tensor is empty.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/roi_align/pyramid.h"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

// In each of these, `rois` is contiguous and of the opmath type. Results are contiguous, and every
// element is written.

struct ForwardParams {
  Pooling pooling;
  Dtype dtype;
  Accessor input;
  const void* rois;
  void* output;  // On the CPU, of the opmath type.
};

void pool(Cpu cpu, const ForwardParams& params);
void pool(const Gpu& gpu, const ForwardParams& params);

// The levels have their own sizes and scales, in place of the pooling's. One may have no pixels.
struct PyramidParams {
  Pooling pooling;
  Pyramid pyramid;
  Dtype dtype;
  const void* rois;
  void* output;  // On the CPU, of the opmath type.
  Accessor inputs[kMaxLevels] = {};
};

void pool_pyramid(Cpu cpu, const PyramidParams& params);
void pool_pyramid(const Gpu& gpu, const PyramidParams& params);

// On the CPU, `dtype` is an opmath type and `grad` is contiguous.
struct BackwardParams {
  Pooling pooling;
  Dtype dtype;
  Accessor grad;
  const void* rois;
  void* grad_input;
};

void pool_backward(Cpu cpu, const BackwardParams& params);
void pool_backward(const Gpu& gpu, const BackwardParams& params);

// `dtype` is an opmath type. roi_align.h describes the three results.
struct MaxParams {
  Pooling pooling;
  Dtype dtype;
  Accessor input;
  const void* rois;
  void* output;
  int64_t* pixels;
  void* fractions;
};

void pool_max(Cpu cpu, const MaxParams& params);
void pool_max(const Gpu& gpu, const MaxParams& params);

}  // namespace sceneops::roi_align_ops
