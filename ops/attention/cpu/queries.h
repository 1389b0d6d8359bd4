// The work on a range of one image's queries and one head, compiled once for each vector width.

#pragma once

#include "ops/attention/kernels.h"
#include "ops/common/cpu/simd_level.h"

namespace sceneops::attention_ops::cpu {

struct Queries {
  int64_t image;
  int64_t head;
  int64_t begin;
  int64_t end;
};

template <SimdLevel kLevel, class T>
struct Kernels {
  static void attend(const Attention& params, Queries queries, T* output);
  static void sample_gradients(const AttentionGradients& params, Queries queries);
  // Adds to the pixels of one level.
  static void value_gradient(const AttentionGradients& params, Queries queries, int level);
};

}  // namespace sceneops::attention_ops::cpu
