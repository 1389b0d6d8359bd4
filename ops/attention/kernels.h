// The kernels of deformable attention. All arrays are contiguous.
// On a GPU, a head's channels fill whole pieces, and the values and locations are aligned to one.

#pragma once

#include "ops/attention/sampling.h"
#include "ops/common/accessor.h"
#include "ops/common/device.h"

namespace sceneops::attention_ops {

// A pixel's number shares a word with a query's in the gradient's sort.
constexpr int kPixelBits = 25;

// The locations, the weights or their gradients. A GPU takes the value's type too.
struct Reals {
  void* data;
  bool is_opmath;
};

struct Attention {
  Dtype dtype;
  int64_t batch_size;
  int pixels;
  int64_t heads;
  int64_t channels;
  int64_t queries;
  int samples;  // Of one query and head.
  bool is_discrete;

  int level_count;
  Level levels[kMostLevels];
  // Or else, on a GPU, the levels' sizes are in these two. If they are wrong, all results are NaN.
  const int64_t* shapes;
  const int64_t* starts;  // May be null.
  bool* passed;           // `attend` writes whether they are right. May be null.

  const void* value;
  Reals locations;
  Reals weights;
};

void attend(Cpu cpu, const Attention& params, void* output);
void attend(const Gpu& gpu, const Attention& params, void* output);

struct AttentionGradients : Attention {
  const void* grad;
  void* grad_value;  // In the opmath type, and all zero at first.
  Reals grad_locations;
  Reals grad_weights;
};

void sample_gradients(Cpu cpu, const AttentionGradients& params);
void sample_gradients(const Gpu& gpu, const AttentionGradients& params);

void value_gradient(Cpu cpu, const AttentionGradients& params);
// It adds with atomics, and takes no float64.
void value_gradient(const Gpu& gpu, const AttentionGradients& params);

// For few queries, and no float64. It writes all of `grad_value`, in the value's own type.
bool suits_owned_pixels(const Gpu& gpu, const Attention& params);
void write_value_gradient(const Gpu& gpu, const AttentionGradients& params);

// Lists each corner's row of the (B S M, D) value, or -1, and its weight in the opmath type.
void list_corners(const Gpu& gpu, const Attention& params, int64_t* rows, void* weights);

}  // namespace sceneops::attention_ops
