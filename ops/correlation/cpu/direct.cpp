// Any correlation on the CPU, term by term.

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/tensor_maps.h"
#include "ops/correlation/cpu/correlation_kernels.h"
#include "ops/correlation/kernels.h"
#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {
namespace {

// The terms that one tap and one horizontal shift contribute along a row of windows.
struct TermSpan {
  int first_window;
  int windows;
  int x;          // In input1, for the first window,
  int shifted_x;  // and in input2.
  int v;
};

std::vector<TermSpan> spans_of(const Geometry& geometry) {
  const Stencil& stencil = geometry.stencil;
  std::vector<TermSpan> spans;
  for (int v = 0; v < stencil.horizontal.count; ++v) {
    const int shift = stencil.horizontal.pixels(v);
    for (int tap = 0; tap < geometry.columns.taps; ++tap) {
      const auto [begin, end] = geometry.columns.with_tap_between(
          tap, std::max(-shift, 0), std::min(stencil.width - shift, stencil.width));
      if (begin >= end) continue;
      const int x = geometry.columns.pixel(begin, tap);
      spans.push_back({begin, end - begin, x, x + shift, v});
    }
  }
  return spans;
}

// Loops over a span's windows and channels in two tensors, with the axis innermost that is nearer
// in memory: vectorised channels if both are channels-last, and otherwise windows.
template <class T>
class SpanLoops {
 public:
  SpanLoops(const Geometry& geometry, const Maps& first, const Maps& second)
      : channels_(geometry.stencil.channels),
        first_{first.channel_stride, first.column_stride * geometry.columns.stride},
        second_{second.channel_stride, second.column_stride * geometry.columns.stride} {}

  // sums[window] += the sum over channels of first times second.
  void add_products(int windows, const T* first, const T* second, T* __restrict sums) const {
    if (is_channels_last()) {
      for (int w = 0; w < windows; ++w) {
        sums[w] += kernels_.dot(first + w * first_.window, second + w * second_.window, channels_);
      }
      return;
    }
    for (int c = 0; c < channels_; ++c, first += first_.channel, second += second_.channel) {
      for (int w = 0; w < windows; ++w)
        sums[w] += first[w * first_.window] * second[w * second_.window];
    }
  }

  // first += weights[window] * second.
  void add_weighted(int windows, T* __restrict first, const T* weights, const T* second) const {
    if (is_channels_last()) {
      for (int w = 0; w < windows; ++w) {
        kernels_.add_scaled(first + w * first_.window, weights[w], second + w * second_.window,
                            channels_);
      }
      return;
    }
    for (int c = 0; c < channels_; ++c, first += first_.channel, second += second_.channel) {
      for (int w = 0; w < windows; ++w)
        first[w * first_.window] += weights[w] * second[w * second_.window];
    }
  }

 private:
  struct Strides {
    int64_t channel;
    int64_t window;
  };

  bool is_channels_last() const {
    return first_.channel == 1 && second_.channel == 1 && channels_ >= 4;
  }

  CorrelationKernels<T> kernels_ = correlation_kernels<T>();
  int channels_;
  Strides first_;
  Strides second_;
};

// A channels-last copy pays if there are vectors of channels, and each pixel is read often.
at::Tensor prepared(const Geometry& geometry, const at::Tensor& input) {
  const bool transposes = geometry.stencil.channels >= 16 && terms_per_pixel(geometry) >= 4;
  return transposes ? packed(input, wide_type(input), at::MemoryFormat::ChannelsLast)
                    : widened(input);
}

template <class T>
void correlate_directly(const Geometry& geometry, const Maps& input1, const Maps& input2,
                        T* output) {
  const Stencil& stencil = geometry.stencil;
  const SpanLoops<T> loops(geometry, input1, input2);
  const std::vector<TermSpan> spans = spans_of(geometry);
  const int64_t cost = stencil.shifts() * geometry.columns.count * stencil.channels;
  parallel_ranges(stencil.images * geometry.rows.count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / geometry.rows.count;
      const auto row = static_cast<int>(index % geometry.rows.count);
      T* sums = output + image * stencil.shifts() * geometry.windows() +
                int64_t{row} * geometry.columns.count;
      for (int u = 0; u < stencil.vertical.count; ++u) {
        for (int tap = 0; tap < geometry.rows.taps; ++tap) {
          const int y = geometry.rows.pixel(row, tap);
          const int shifted_y = y + stencil.vertical.pixels(u);
          if (!is_inside(y, stencil.height) || !is_inside(shifted_y, stencil.height)) continue;
          for (const TermSpan& span : spans) {
            loops.add_products(span.windows, input1.at<T>(image, 0, y, span.x),
                               input2.at<T>(image, 0, shifted_y, span.shifted_x),
                               sums + span.v * geometry.windows() + span.first_window);
          }
        }
        sums += stencil.horizontal.count * geometry.windows();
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
  const SpanLoops<T> loops(geometry, gradient, other);
  const std::vector<TermSpan> spans = spans_of(geometry);
  const int64_t cost = stencil.shifts() * geometry.columns.count * stencil.channels;
  parallel_ranges(stencil.images * stencil.height, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / stencil.height;
      const auto y = static_cast<int>(index % stencil.height);
      for (int u = 0; u < stencil.vertical.count; ++u) {
        const int other_y = y + (side == 0 ? 1 : -1) * stencil.vertical.pixels(u);
        if (!is_inside(other_y, stencil.height)) continue;
        const T* planes = grad + (image * stencil.vertical.count + u) * stencil.horizontal.count *
                                     geometry.windows();
        geometry.rows.for_each_on(side == 0 ? y : other_y, [&](int64_t row) {
          for (const TermSpan& span : spans) {
            loops.add_weighted(span.windows,
                               gradient.at<T>(image, 0, y, side == 0 ? span.x : span.shifted_x),
                               planes + span.v * geometry.windows() + row * geometry.columns.count +
                                   span.first_window,
                               other.at<T>(image, 0, other_y, side == 0 ? span.shifted_x : span.x));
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
  with_real(output, [&]<class T>(T) {
    correlate_directly(geometry, maps_of(first), maps_of(second),
                       output.zero_().mutable_data_ptr<T>());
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
    with_real(grad, [&]<class T>(T) {
      add_gradient(geometry, side, grad.const_data_ptr<T>(), maps_of(other),
                   maps_of(gradient.tensor().zero_()));
    });
    gradient.deliver();
  }
}

}  // namespace sceneops::correlation_ops
