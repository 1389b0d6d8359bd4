// The stencil on the CPU. Each thread walks down the image with the few rows that it needs packed
// beside each other and zero-padded, so the vector loops run from cache with no bounds to test.

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/cpu/correlation_kernels.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// The shifts that stay inside the image for at least one pixel.
Span useful_shifts(const Shifts& shifts, int size) {
  const int reach = (size - 1) / shifts.step;
  return {std::max(-reach - shifts.lowest(), 0),
          std::min(reach - shifts.lowest() + 1, shifts.count)};
}

// The columns x for which x + shift is inside the image.
Span columns_inside(int shift, int width) {
  return {std::clamp(-shift, 0, width), std::clamp(width - shift, 0, width)};
}

// Zeros that start on a cache line, so that unshifted vector loads never straddle two.
template <class T>
class AlignedZeros {
 public:
  explicit AlignedZeros(int64_t count) : storage_(count + kLineBytes / sizeof(T)) {}

  T* data() {
    const size_t past_line = reinterpret_cast<uintptr_t>(storage_.data()) % kLineBytes;
    return storage_.data() + (kLineBytes - past_line) / sizeof(T);
  }

 private:
  static constexpr size_t kLineBytes = 64;
  std::vector<T> storage_;
};

// The most recently used rows of an input, each packed with all its channels.
template <class T>
class PackedRows {
 public:
  PackedRows(const Stencil& stencil, const Accessor& maps, int capacity)
      : stencil_(stencil),
        maps_(maps),
        margin_(round_up(
            std::min(stencil.horizontal.highest() * stencil.horizontal.step, stencil.width),
            kPackedColumns)),
        pitch_(round_up_to_odd(int64_t{stencil.width} + 2 * margin_, kPackedColumns)),
        slot_size_(pitch_ * round_up(stencil.channels, kPackedChannels)),
        held_(std::min(capacity, ceil_div(stencil.height, stencil.vertical.step)), -1),
        values_(slot_size_ * static_cast<int64_t>(held_.size())) {}

  int64_t pitch() const { return pitch_; }

  // Column 0 of channel 0. It stays valid while only the next `capacity - 1` rows a step apart, in
  // either direction, are asked for.
  const T* row(int64_t image, int y) {
    const size_t slot = y / stencil_.vertical.step % held_.size();
    T* row = values_.data() + slot * slot_size_ + margin_;
    const int64_t key = image * stencil_.height + y;
    if (held_[slot] != key) {
      held_[slot] = key;
      for (int channel = 0; channel < stencil_.channels; ++channel) {
        const T* source = maps_.at<T>(image, channel, y, 0);
        T* target = row + channel * pitch_;
        if (maps_.column_stride == 1) {
          std::copy_n(source, stencil_.width, target);
        } else {
          for (int x = 0; x < stencil_.width; ++x) target[x] = source[x * maps_.column_stride];
        }
      }
    }
    return row;
  }

 private:
  Stencil stencil_;
  Accessor maps_;
  int margin_;
  int64_t pitch_;
  int64_t slot_size_;
  std::vector<int64_t> held_;
  AlignedZeros<T> values_;
};

// Calls make_worker() on each thread, and worker(image, y) for its share of the rows. Rows a
// vertical step apart come one after another, since they read the same rows of the other input.
template <class MakeWorker>
void for_each_row(const Stencil& stencil, const MakeWorker& make_worker) {
  const int step = stencil.vertical.step;
  const int64_t per_phase = ceil_div(stencil.height, step);
  const int64_t row_cost = stencil.shifts() * stencil.channels * stencil.width / kPackedColumns;
  parallel_ranges(stencil.images * step * per_phase, row_cost, [&](int64_t begin, int64_t end) {
    auto worker = make_worker();
    for (int64_t index = begin; index < end; ++index) {
      const int64_t phase = index / per_phase;
      const int64_t y = index % per_phase * step + phase % step;
      if (y < stencil.height) worker(phase / step, static_cast<int>(y));
    }
  });
}

template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const Stencil& stencil, const Epilogue& epilogue, const Accessor& input1,
                const Accessor& input2, T* output)
      : stencil_(stencil),
        epilogue_(epilogue),
        first_(stencil, input1, 1),
        second_(stencil, input2, stencil.vertical.count),
        output_(output) {}

  void operator()(int64_t image, int y) {
    const Shifts& horizontal = stencil_.horizontal;
    const Span useful = useful_shifts(horizontal, stencil_.width);
    const int64_t plane = stencil_.pixels();
    for (int u = 0; u < stencil_.vertical.count; ++u) {
      T* rows = output_ + (image * stencil_.vertical.count + u) * horizontal.count * plane +
                int64_t{y} * stencil_.width;
      const int shifted_y = y + stencil_.vertical.pixels(u);
      const bool has_row = is_inside(shifted_y, stencil_.height);
      if (has_row) {
        kernels_.correlate_row({
            .first = first_.row(image, y),
            .second = second_.row(image, shifted_y) + horizontal.pixels(useful.begin),
            .pitch = first_.pitch(),
            .channels = stencil_.channels,
            .width = stencil_.width,
            .shifts = useful.size(),
            .step = horizontal.step,
            .divisor = static_cast<T>(epilogue_.divisor),
            .negative_slope = static_cast<T>(epilogue_.negative_slope),
            .output = rows + useful.begin * plane,
            .output_pitch = plane,
        });
      }
      // Zeroed afterwards, because an infinite feature times the padding is NaN.
      for (int v = 0; v < horizontal.count; ++v) {
        const Span kept =
            has_row ? columns_inside(horizontal.pixels(v), stencil_.width) : Span{0, 0};
        T* row = rows + v * plane;
        std::fill(row, row + kept.begin, T{0});
        std::fill(row + kept.end, row + stencil_.width, T{0});
      }
    }
  }

 private:
  const CorrelationKernels<T> kernels_ = correlation_kernels<T>();
  Stencil stencil_;
  Epilogue epilogue_;
  PackedRows<T> first_;
  PackedRows<T> second_;
  T* output_;
};

// A gradient row is a blend of shifted rows of the other input, weighted by the incoming gradient
// at input1's end of each pair. `side` is 0 for the gradient of input1 and 1 for that of input2.
template <class T>
class BackwardWorker {
 public:
  BackwardWorker(const Stencil& stencil, const Epilogue& epilogue, int side, const Accessor& grad,
                 const Accessor& signs, const Accessor& other, const Accessor& gradient)
      : stencil_(stencil),
        epilogue_(epilogue),
        side_(side),
        grad_(grad),
        signs_(signs),
        gradient_(gradient),
        other_(stencil, other, stencil.vertical.count),
        weights_(stencil.shifts() * other_.pitch()),
        transposed_(gradient.column_stride == 1 ? 0 : stencil.channels * other_.pitch()) {}

  void operator()(int64_t image, int y) {
    gather_terms(image, y);
    T* row = gradient_.at<T>(image, 0, y, 0);
    const bool in_place = transposed_.empty();
    kernels_.blend_row({
        .weights = weights_.data(),
        .sources = sources_.data(),
        .terms = static_cast<int64_t>(sources_.size()),
        .pitch = other_.pitch(),
        .channels = stencil_.channels,
        .width = stencil_.width,
        .divisor = static_cast<T>(epilogue_.divisor),
        .output = in_place ? row : transposed_.data(),
        .output_pitch = in_place ? gradient_.channel_stride : other_.pitch(),
    });
    if (in_place) return;
    for (int x = 0; x < stencil_.width; ++x) {
      for (int channel = 0; channel < stencil_.channels; ++channel) {
        row[x * gradient_.column_stride + channel * gradient_.channel_stride] =
            transposed_[channel * other_.pitch() + x];
      }
    }
  }

 private:
  // Terms come in whole rows of shifts, so a slot of weights_ always serves the same horizontal
  // shift, and its columns outside the image stay zero.
  void gather_terms(int64_t image, int y) {
    const int direction = side_ == 0 ? 1 : -1;
    const Span useful = useful_shifts(stencil_.horizontal, stencil_.width);
    sources_.clear();
    for (int u = 0; u < stencil_.vertical.count; ++u) {
      const int other_y = y + direction * stencil_.vertical.pixels(u);
      if (!is_inside(other_y, stencil_.height)) continue;
      const T* other_row = other_.row(image, other_y);
      for (int v = useful.begin; v < useful.end; ++v) {
        const int shift = direction * stencil_.horizontal.pixels(v);
        const Span kept = columns_inside(shift, stencil_.width);
        copy_weights(image, int64_t{u} * stencil_.horizontal.count + v, side_ == 0 ? y : other_y,
                     kept.begin + (side_ == 0 ? 0 : shift), kept.size(),
                     weights_.data() + sources_.size() * other_.pitch() + kept.begin);
        sources_.push_back(other_row + shift);
      }
    }
  }

  void copy_weights(int64_t image, int64_t plane, int y, int x, int count,
                    T* __restrict target) const {
    const T* grad = grad_.at<T>(image, plane, y, x);
    if (signs_.data == nullptr) {
      std::copy_n(grad, count, target);
      return;
    }
    const T* signs = signs_.at<T>(image, plane, y, x);
    const auto slope = static_cast<T>(epilogue_.negative_slope);
    // Two loops, because the compiler will not vectorise a product that it can see is conditional.
    for (int i = 0; i < count; ++i) target[i] = signs[i] > 0 ? T{1} : slope;
    for (int i = 0; i < count; ++i) target[i] *= grad[i];
  }

  const CorrelationKernels<T> kernels_ = correlation_kernels<T>();
  Stencil stencil_;
  Epilogue epilogue_;
  int side_;
  Accessor grad_;
  Accessor signs_;
  Accessor gradient_;
  PackedRows<T> other_;
  AlignedZeros<T> weights_;
  std::vector<const T*> sources_;
  std::vector<T> transposed_;
};

// Vectors run along rows, so an image that is one column, under a patch that is too, is turned into
// one row.
bool is_column(const Stencil& stencil) {
  return stencil.width == 1 && stencil.horizontal.count == 1;
}

Stencil upright(const Stencil& stencil) {
  if (!is_column(stencil)) return stencil;
  return {stencil.images, stencil.channels, 1, stencil.height, {}, stencil.vertical};
}

Accessor upright(const Stencil& stencil, const at::Tensor& tensor) {
  Accessor maps = accessor_of(tensor);
  if (is_column(stencil)) std::swap(maps.row_stride, maps.column_stride);
  return maps;
}

}  // namespace

template <>
void CpuKernels::stencil_forward(const Stencil& stencil, const Epilogue& epilogue,
                                 const at::Tensor& input1, const at::Tensor& input2,
                                 const at::Tensor& output) {
  const at::Tensor first = to_opmath(input1);
  const at::Tensor second = to_opmath(input2);
  const OutputBuffer sums(output, opmath_type(output), at::MemoryFormat::Contiguous);
  const Accessor first_maps = upright(stencil, first);
  const Accessor second_maps = upright(stencil, second);
  dispatch_float(first, [&]<class T>(T) {
    auto* target = sums.tensor().mutable_data_ptr<T>();
    for_each_row(upright(stencil), [&] {
      return ForwardWorker<T>(upright(stencil), epilogue, first_maps, second_maps, target);
    });
  });
  sums.copy_back();
}

template <>
void CpuKernels::stencil_backward(const Stencil& stencil, const Epilogue& epilogue,
                                  const at::Tensor& grad, const at::Tensor& signs,
                                  const at::Tensor& input1, const at::Tensor& input2,
                                  const Gradients& gradients) {
  const at::Tensor wide_grad = to_opmath(grad);
  const at::Tensor wide_signs = to_opmath(signs);
  const Accessor grad_maps = upright(stencil, wide_grad);
  const Accessor sign_maps = upright(stencil, wide_signs);
  for (const int side : {0, 1}) {
    if (!gradients[side].defined()) continue;
    const at::Tensor other = to_opmath(side == 0 ? input2 : input1);
    const OutputBuffer gradient(gradients[side]);
    const Accessor other_maps = upright(stencil, other);
    const Accessor gradient_maps = upright(stencil, gradient.tensor());
    dispatch_float(other, [&]<class T>(T) {
      for_each_row(upright(stencil), [&] {
        return BackwardWorker<T>(upright(stencil), epilogue, side, grad_maps, sign_maps, other_maps,
                                 gradient_maps);
      });
    });
    gradient.copy_back();
  }
}

}  // namespace sceneops::correlation_ops
