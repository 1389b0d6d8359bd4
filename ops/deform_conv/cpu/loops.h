// The inner loops of the CPU kernels, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/deform_conv/kernels.h"

namespace sceneops::deform_conv_ops {

// Input pixels are dealt out in turn to so many shares, and one thread adds to each share.
constexpr int kShares = 64;

// `run` divides the channels of both kinds of group, so that each run of that many channels has one
// sample and is adjacent in a column. `zeros` holds one run.
template <class T>
struct Loops {
  void (*gather)(const ColumnParams&, int run, const T* zeros, Span pixels);
  // The gradients of offset and mask, and the rebuilt columns.
  void (*differentiate)(const GradientParams&, int run, const T* zeros, Span pixels);
  // The gradient of the input.
  void (*scatter)(const GradientParams&, int run, Span shares);
};

template <SimdLevel kLevel, class T>
Loops<T> loops_for();

// The loops for this processor.
template <class T>
Loops<T> loops() {
  return for_simd_level([](auto level) { return loops_for<level.value, T>(); });
}

}  // namespace sceneops::deform_conv_ops
