// Any correlation on the CPU, term by term. A thread owns whole rows of the result, and adds to
// each the products of one row of input1 with one of input2 at a time.

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/correlation/cpu/loops.h"
#include "ops/correlation/kernels.h"
#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {
namespace {

// The terms that pair two rows, for all horizontal shifts and windows. Each thread has its own.
// `first` and `second` give the rows' strides, and `sums` and `weights` point at the row of windows
// in the first shift's plane.
template <class T>
class RowTerms {
 public:
  RowTerms(const Geometry& geometry, const Accessor& first, const Accessor& second)
      : columns_(geometry.columns),
        plane_(geometry.windows()),
        channels_(geometry.stencil.channels),
        first_(first),
        second_(second) {
    const Stencil& stencil = geometry.stencil;
    for (int v = 0; v < stencil.horizontal.count; ++v) add_shift(stencil, v);
    if (tiles_rows()) line_.resize(stencil.width);
  }

  // sums[window] += the sum over taps and channels of first times second.
  void add_products(const T* first, const T* second, T* sums) const {
    for (const Shift& shift : shifts_) {
      for (const Tap& tap : shift.taps) {
        add_tap_products(tap.windows.size(), first + tap.x * first_.column_stride,
                         second + (tap.x + shift.pixels) * second_.column_stride,
                         sums + shift.v * plane_ + tap.windows.begin);
      }
    }
  }

  // first += weights[window] * second. `first` is a row of the gradient of that side.
  void add_weighted(int side, T* first, const T* weights, const T* second) {
    for (const Shift& shift : shifts_) {
      const T* const row = weights + shift.v * plane_;
      const int first_shift = side == 0 ? 0 : shift.pixels;
      const int second_shift = shift.pixels - first_shift;
      if (tiles_rows()) {
        lay_out_weights(shift, row);
        add_run_weighted(shift.run, first + first_shift, second + second_shift);
      } else {
        for (const Tap& tap : shift.taps) {
          add_tap_weighted(tap.windows.size(), first + (tap.x + first_shift) * first_.column_stride,
                           row + tap.windows.begin,
                           second + (tap.x + second_shift) * second_.column_stride);
        }
      }
    }
  }

 private:
  // The windows in which one tap lies inside both inputs.
  struct Tap {
    Span windows;
    int x;  // In input1, for the first of them.
  };

  struct Shift {
    int v;
    int pixels;
    Span run;  // From the first to the last pixel of input1 that a tap is on.
    std::vector<Tap> taps;
  };

  void add_shift(const Stencil& stencil, int v) {
    Shift shift{v, stencil.horizontal.pixels(v), {stencil.width, 0}, {}};
    for (int tap = 0; tap < columns_.taps; ++tap) {
      const Span windows = columns_.with_tap_between(
          tap, std::max(-shift.pixels, 0), std::min(stencil.width - shift.pixels, stencil.width));
      if (windows.size() <= 0) continue;
      const int x = columns_.pixel(windows.begin, tap);
      shift.taps.push_back({windows, x});
      shift.run = {std::min(shift.run.begin, x),
                   std::max(shift.run.end, columns_.pixel(windows.end - 1, tap) + 1)};
    }
    if (!shift.taps.empty()) shifts_.push_back(std::move(shift));
  }

  // The strides in `first` and `second` from one window to the next.
  std::pair<int64_t, int64_t> window_steps() const {
    return {first_.column_stride * columns_.stride, second_.column_stride * columns_.stride};
  }

  // If so, vectors run along the channels.
  bool is_channels_last() const {
    return first_.channel_stride == 1 && second_.channel_stride == 1 && channels_ >= 4;
  }

  // Whether the windows tile the row. Each pixel then has one weight, and vectors run along the
  // row. A gap between windows rules this out: its weight of zero would turn an infinite feature
  // into NaN.
  bool tiles_rows() const {
    return !is_channels_last() && first_.column_stride == 1 && second_.column_stride == 1 &&
           columns_.dilation == 1 && columns_.taps > 1 && columns_.taps == columns_.stride;
  }

  void lay_out_weights(const Shift& shift, const T* weights) {
    for (const Tap& tap : shift.taps) {
      for (int w = 0; w < tap.windows.size(); ++w) {
        line_[tap.x + w * columns_.stride] = weights[tap.windows.begin + w];
      }
    }
  }

  void add_run_weighted(Span run, T* __restrict first, const T* second) const {
    const T* const weights = line_.data();
    for (int c = 0; c < channels_; ++c) {
      for (int x = run.begin; x < run.end; ++x) first[x] += weights[x] * second[x];
      first += first_.channel_stride;
      second += second_.channel_stride;
    }
  }

  // A sum stays in a register for kCount channels.
  template <int kCount>
  void add_planes(int channel, int windows, const T* first, const T* second,
                  T* __restrict sums) const {
    first += channel * first_.channel_stride;
    second += channel * second_.channel_stride;
    const auto [first_step, second_step] = window_steps();
    for (int w = 0; w < windows; ++w) {
      T sum = sums[w];
      for (int c = 0; c < kCount; ++c) {
        sum += first[w * first_step + c * first_.channel_stride] *
               second[w * second_step + c * second_.channel_stride];
      }
      sums[w] = sum;
    }
  }

  void add_tap_products(int windows, const T* first, const T* second, T* __restrict sums) const {
    if (!is_channels_last()) return add_all_planes(windows, first, second, sums);
    const auto [first_step, second_step] = window_steps();
    for (int w = 0; w < windows; ++w) {
      sums[w] += loops_.dot(first + w * first_step, second + w * second_step, channels_);
    }
  }

  // Not inlined: among the loops of its callers, the strides would not stay in registers.
  [[gnu::noinline]] void add_all_planes(int windows, const T* first, const T* second,
                                        T* __restrict sums) const {
    constexpr int kAtOnce = 4;
    int c = 0;
    for (; c + kAtOnce <= channels_; c += kAtOnce)
      add_planes<kAtOnce>(c, windows, first, second, sums);
    for (; c < channels_; ++c) add_planes<1>(c, windows, first, second, sums);
  }

  void add_tap_weighted(int windows, T* __restrict first, const T* weights, const T* second) const {
    const auto [first_step, second_step] = window_steps();
    if (is_channels_last()) {
      for (int w = 0; w < windows; ++w) {
        loops_.add_scaled(first + w * first_step, weights[w], second + w * second_step, channels_);
      }
      return;
    }
    for (int c = 0; c < channels_; ++c) {
      for (int w = 0; w < windows; ++w)
        first[w * first_step] += weights[w] * second[w * second_step];
      first += first_.channel_stride;
      second += second_.channel_stride;
    }
  }

  CorrelationLoops<T> loops_ = correlation_loops<T>();
  Windows columns_;
  int64_t plane_;
  int channels_;
  Accessor first_;
  Accessor second_;
  std::vector<Shift> shifts_;
  std::vector<T> line_;  // A weight for each pixel of input1's row.
};

// The cost of one row of windows. A term has strided loads and a store besides its product.
int64_t cost_of_a_row(const Geometry& geometry) {
  const double terms = terms_per_pixel(geometry) * static_cast<double>(geometry.stencil.pixels()) *
                       geometry.stencil.channels / geometry.rows.count;
  return static_cast<int64_t>(std::min<double>(4 * terms, kMaxExtent));
}

template <class T>
void correlate_directly(const DirectForwardParams& params) {
  const Geometry& geometry = params.geometry;
  const Stencil& stencil = geometry.stencil;
  T* const output = static_cast<T*>(params.output);
  parallel_zero(output, stencil.images * stencil.shifts() * geometry.windows() * int{sizeof(T)});
  const int64_t cost = cost_of_a_row(geometry);
  parallel_ranges(stencil.images * geometry.rows.count, cost, [&](int64_t begin, int64_t end) {
    const RowTerms<T> terms(geometry, params.input1, params.input2);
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
          terms.add_products(params.input1.at<T>(image, 0, y, 0),
                             params.input2.at<T>(image, 0, shifted_y, 0), sums);
        }
        sums += stencil.horizontal.count * geometry.windows();
      }
    }
  });
}

// Each row of the gradient sums over the windows that its pixels are in.
template <class T>
void add_gradient(const DirectBackwardParams& params) {
  const Geometry& geometry = params.geometry;
  const Stencil& stencil = geometry.stencil;
  const Accessor& gradient = params.gradient;
  const int side = params.side;
  const T* const grad = static_cast<const T*>(params.grad);
  parallel_zero(gradient.data,
                stencil.images * stencil.channels * stencil.pixels() * int{sizeof(T)});
  const int64_t cost = cost_of_a_row(geometry) * geometry.rows.count / stencil.height;
  parallel_ranges(stencil.images * stencil.height, cost, [&](int64_t begin, int64_t end) {
    RowTerms<T> terms(geometry, gradient, params.other_input);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / stencil.height;
      const auto y = static_cast<int>(index % stencil.height);
      for (int u = 0; u < stencil.vertical.count; ++u) {
        const int other_y = y + (side == 0 ? 1 : -1) * stencil.vertical.pixels(u);
        if (!is_inside(other_y, stencil.height)) continue;
        const T* planes = grad + (image * stencil.vertical.count + u) * stencil.horizontal.count *
                                     geometry.windows();
        geometry.rows.for_each_on(side == 0 ? y : other_y, [&](int64_t row) {
          terms.add_weighted(side, gradient.at<T>(image, 0, y, 0),
                             planes + row * geometry.columns.count,
                             params.other_input.at<T>(image, 0, other_y, 0));
        });
      }
    }
  });
}

}  // namespace

void direct_forward(Cpu /*cpu*/, const DirectForwardParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { correlate_directly<T>(params); });
}

void direct_backward(Cpu /*cpu*/, const DirectBackwardParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { add_gradient<T>(params); });
}

}  // namespace sceneops::correlation_ops
