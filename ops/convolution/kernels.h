// The kernels that follow a convolution. Their output is dense and channels-last.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/divider.h"

namespace sceneops::convolution_ops {

constexpr int kMaxParts = 8;

// A map that supplies the output's channels from `begin` up to `end`.
struct Part {
  Accessor map;
  Dtype dtype;
  int begin;
  int end;
  int depth;  // The map's channels for each of the output pixels that one of its pixels holds.
  Divider upscale{1};

  // Where the value of the output's channel `begin` is.
  template <class T>
  SCENEOPS_INLINE const T* pixel(int64_t image, int row, int column) const {
    const int inner_row = upscale.divmod(row);
    const int inner_column = upscale.divmod(column);
    return map.at<const T>(image, (inner_row * upscale.divisor() + inner_column) * depth, row,
                           column);
  }
};

// One axis of torch's nearest-neighbour resizing, whose float32 rounding decides the index.
struct NearestAxis {
  float scale;  // Zero if the size stays.
  int last;

  SCENEOPS_INLINE int source_of(int index) const {
    return scale == 0 ? index : min(static_cast<int>(static_cast<float>(index) * scale), last);
  }
};

// Only the CUDA kernels know the last three.
enum class Activation : uint8_t { kLeakyRelu, kRelu6, kSilu, kHardswish };

// What happens to the first `channels` of the output. Each of the two tensors may be absent.
struct Epilogue {
  int channels;
  const void* bias;  // Contiguous.
  Dtype bias_dtype;
  Accessor residual;
  Dtype residual_dtype;
  NearestAxis rows;
  NearestAxis columns;
  Activation activation;
  double negative_slope;

  template <class T>
  SCENEOPS_INLINE const T* residual_at(int64_t image, int row, int column) const {
    return residual.at<const T>(image, 0, rows.source_of(row), columns.source_of(column));
  }
};

// For a number or a vector. NaN stays, and a ReLU takes -inf to zero.
template <class Value, class Real>
SCENEOPS_INLINE Value leaky_relu(Value value, Real slope) {
  return value < 0 ? (slope == 0 ? Value{} : value * slope) : value;
}

// Channels beyond the last part are zeros. The output may be the only part. On the CPU all tensors
// have one dtype, float32 or float64.
struct JoinParams {
  void* output;
  Dtype dtype;
  NchwSizes sizes;
  int part_count;
  Part parts[kMaxParts];
  Epilogue epilogue;
};

void join(Cpu cpu, const JoinParams& params);
void join(const Gpu& gpu, const JoinParams& params);

// The maximum over each window, then the bias and a leaky ReLU, which commute with it. All tensors
// are dense, have one dtype, and are aligned to 16 bytes at every pixel.
struct PoolParams {
  void* output;
  Dtype dtype;
  NchwSizes sizes;
  const void* input;
  int input_height;
  int input_width;
  int window;
  int stride;
  int padding;
  const void* bias;  // May be null.
  double negative_slope;
};

void max_pool(const Gpu& gpu, const PoolParams& params);

}  // namespace sceneops::convolution_ops
