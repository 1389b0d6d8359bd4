// Any correlation on the CPU, term by term.

#include <ATen/Dispatch.h>

#include "ops/common/cpu/parallel.h"
#include "ops/common/tensor_maps.h"
#include "ops/correlation/cpu/correlation_kernels.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// Loops over the channels of a pixel in each of two tensors: vectorised if both are channels-last.
template <class T>
class ChannelLoops {
 public:
  ChannelLoops(int channels, const Maps& first, const Maps& second)
      : channels_(channels),
        first_stride_(first.channel_stride),
        second_stride_(second.channel_stride) {}

  T dot(const T* first, const T* second) const {
    if (is_vectorised()) return kernels_.dot(first, second, channels_);
    T sum = 0;
    for (int c = 0; c < channels_; ++c)
      sum += first[c * first_stride_] * second[c * second_stride_];
    return sum;
  }

  void add_scaled(T* first, T weight, const T* second) const {
    if (is_vectorised()) return kernels_.add_scaled(first, weight, second, channels_);
    for (int c = 0; c < channels_; ++c)
      first[c * first_stride_] += weight * second[c * second_stride_];
  }

 private:
  bool is_vectorised() const { return first_stride_ == 1 && second_stride_ == 1; }

  CorrelationKernels<T> kernels_ = correlation_kernels<T>();
  int channels_;
  int64_t first_stride_;
  int64_t second_stride_;
};

// Whether pixels are read often enough to pay for a channels-last copy.
bool should_transpose(const Geometry& geometry) {
  const double terms = static_cast<double>(geometry.windows()) * geometry.rows.taps *
                       geometry.columns.taps * static_cast<double>(geometry.stencil.shifts());
  return terms >= 2 * static_cast<double>(geometry.stencil.pixels());
}

at::Tensor prepared(const Geometry& geometry, const at::Tensor& input) {
  return should_transpose(geometry)
             ? packed(input, wide_type(input), at::MemoryFormat::ChannelsLast)
             : widened(input);
}

template <class T>
void correlate_directly(const Geometry& geometry, const Maps& input1, const Maps& input2,
                        T* output) {
  const Stencil& stencil = geometry.stencil;
  const ChannelLoops<T> loops(stencil.channels, input1, input2);
  // Items run over (image, output row, vertical shift): neighbours read the same rows.
  const int64_t count = stencil.images * geometry.rows.count * stencil.vertical.count;
  const int64_t cost =
      int64_t{geometry.columns.count} * stencil.horizontal.count * stencil.channels;
  parallel_ranges(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const auto u = static_cast<int>(index % stencil.vertical.count);
      const auto row = static_cast<int>(index / stencil.vertical.count % geometry.rows.count);
      const int64_t image = index / stencil.vertical.count / geometry.rows.count;
      for (int v = 0; v < stencil.horizontal.count; ++v) {
        const int64_t plane = (image * stencil.vertical.count + u) * stencil.horizontal.count + v;
        T* target = output + (plane * geometry.rows.count + row) * geometry.columns.count;
        for (int column = 0; column < geometry.columns.count; ++column) {
          T sum = 0;
          for_each_tap(geometry, u, v, row, column, [&](int y, int x, int y2, int x2) {
            sum += loops.dot(input1.at<T>(image, 0, y, x), input2.at<T>(image, 0, y2, x2));
          });
          target[column] = sum;
        }
      }
    }
  });
}

// Threads own whole rows of the gradient, and add to each the terms of the windows that it met.
// `side` is 0 for the gradient of input1 and 1 for that of input2.
template <class T>
void add_gradient(const Geometry& geometry, int side, const T* grad, const Maps& other,
                  const Maps& gradient) {
  const Stencil& stencil = geometry.stencil;
  const ChannelLoops<T> loops(stencil.channels, gradient, other);
  const auto add_row = [&](int64_t image, int y, int other_y, int v, const T* weights) {
    geometry.columns.for_each_tap_inside(stencil.width, [&](int64_t window, int64_t x) {
      const int64_t shifted_x = x + stencil.horizontal.pixels(v);
      if (!is_inside(shifted_x, stencil.width)) return;
      loops.add_scaled(gradient.at<T>(image, 0, y, side == 0 ? x : shifted_x), weights[window],
                       other.at<T>(image, 0, other_y, side == 0 ? shifted_x : x));
    });
  };
  const int64_t cost = stencil.shifts() * geometry.columns.count * stencil.channels;
  parallel_ranges(stencil.images * stencil.height, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / stencil.height;
      const auto y = static_cast<int>(index % stencil.height);
      for (int u = 0; u < stencil.vertical.count; ++u) {
        const int other_y = y + (side == 0 ? 1 : -1) * stencil.vertical.pixels(u);
        if (!is_inside(other_y, stencil.height)) continue;
        const int64_t first_plane = (image * stencil.vertical.count + u) * stencil.horizontal.count;
        geometry.rows.for_each_on(side == 0 ? y : other_y, [&](int row) {
          for (int v = 0; v < stencil.horizontal.count; ++v) {
            add_row(
                image, y, other_y, v,
                grad + ((first_plane + v) * geometry.rows.count + row) * geometry.columns.count);
          }
        });
      }
    }
  });
}

}  // namespace

template <>
void CpuKernels::direct_forward(const Geometry& geometry, const at::Tensor& input1,
                                const at::Tensor& input2, const at::Tensor& output) {
  const at::Tensor first = prepared(geometry, input1);
  const at::Tensor second = prepared(geometry, input2);
  AT_DISPATCH_FLOATING_TYPES(output.scalar_type(), "direct_forward", [&] {
    correlate_directly(geometry, maps_of(first), maps_of(second),
                       output.mutable_data_ptr<scalar_t>());
  });
}

template <>
void CpuKernels::direct_backward(const Geometry& geometry, const at::Tensor& grad,
                                 const at::Tensor& input1, const at::Tensor& input2,
                                 const Gradients& gradients) {
  for (const int side : {0, 1}) {
    if (!gradients[side].defined()) continue;
    const at::Tensor other = prepared(geometry, side == 0 ? input2 : input1);
    const Scratch gradient(gradients[side], grad.scalar_type(), other.suggest_memory_format());
    AT_DISPATCH_FLOATING_TYPES(grad.scalar_type(), "direct_backward", [&] {
      add_gradient(geometry, side, grad.const_data_ptr<scalar_t>(), maps_of(other),
                   maps_of(gradient.tensor().zero_()));
    });
    gradient.deliver();
  }
}

}  // namespace sceneops::correlation_ops
