// The stencil on the CPU. Each thread goes down the image, and keeps zero-padded copies of the few
// rows that it needs, so the vector loops run from cache with no bounds to test.

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/correlation/cpu/loops.h"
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
  PackedRows(const Stencil& stencil, const Accessor& tensor, int capacity)
      : stencil_(stencil),
        tensor_(tensor),
        margin_(round_up(
            std::min(stencil.horizontal.highest() * stencil.horizontal.step, stencil.width),
            kPackedColumns)),
        pitch_(round_up_to_odd(int64_t{stencil.width} + 2 * margin_, kPackedColumns)),
        slot_size_(pitch_ * round_up(stencil.channels, kPackedChannels)),
        held_(std::min(capacity, ceil_div(stencil.height, stencil.vertical.step)), -1),
        values_(slot_size_ * static_cast<int64_t>(held_.size())) {}

  int64_t pitch() const { return pitch_; }

  // Returns column 0 of channel 0. It stays valid while only the next `capacity - 1` rows a step
  // apart, in either direction, are asked for.
  const T* row(int64_t image, int y) {
    const size_t slot = y / stencil_.vertical.step % held_.size();
    T* row = values_.data() + slot * slot_size_ + margin_;
    const int64_t key = image * stencil_.height + y;
    if (held_[slot] != key) {
      held_[slot] = key;
      for (int channel = 0; channel < stencil_.channels; ++channel) {
        const T* source = tensor_.at<T>(image, channel, y, 0);
        T* target = row + channel * pitch_;
        if (tensor_.column_stride == 1) {
          std::copy_n(source, stencil_.width, target);
        } else {
          for (int x = 0; x < stencil_.width; ++x) target[x] = source[x * tensor_.column_stride];
        }
      }
    }
    return row;
  }

 private:
  Stencil stencil_;
  Accessor tensor_;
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
  explicit ForwardWorker(const StencilForwardParams& params)
      : stencil_(params.stencil),
        epilogue_(params.epilogue),
        first_(stencil_, params.input1, 1),
        second_(stencil_, params.input2, stencil_.vertical.count),
        output_(static_cast<T*>(params.output.data)) {}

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
        loops_.correlate_row({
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
  const CorrelationLoops<T> loops_ = correlation_loops<T>();
  Stencil stencil_;
  Epilogue epilogue_;
  PackedRows<T> first_;
  PackedRows<T> second_;
  T* output_;
};

// A row of a gradient is a weighted sum of shifted rows of the other input. Each weight is `grad`
// at the pair's pixel in input1.
template <class T>
class BackwardWorker {
 public:
  BackwardWorker(const StencilBackwardParams& params, int side)
      : stencil_(params.stencil),
        epilogue_(params.epilogue),
        side_(side),
        grad_(params.grad),
        signs_(params.signs),
        gradient_(params.gradients[side]),
        other_(stencil_, params.inputs[1 - side], stencil_.vertical.count),
        weights_(stencil_.shifts() * other_.pitch()),
        transposed_(gradient_.column_stride == 1 ? 0 : stencil_.channels * other_.pitch()) {}

  void operator()(int64_t image, int y) {
    gather_terms(image, y);
    T* row = gradient_.at<T>(image, 0, y, 0);
    const bool in_place = transposed_.empty();
    loops_.blend_row({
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

  const CorrelationLoops<T> loops_ = correlation_loops<T>();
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

// Vectors run along rows, so a stencil whose image and patch are both one column is transposed.
void turn_column_into_row(Stencil& stencil, std::initializer_list<Accessor*> tensors) {
  if (stencil.width != 1 || stencil.horizontal.count != 1) return;
  stencil = {stencil.images, stencil.channels, 1, stencil.height, {}, stencil.vertical};
  for (Accessor* tensor : tensors) std::swap(tensor->row_stride, tensor->column_stride);
}

}  // namespace

void stencil_forward(Cpu /*cpu*/, const StencilForwardParams& params) {
  StencilForwardParams turned = params;
  turn_column_into_row(turned.stencil, {&turned.input1, &turned.input2});
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_row(turned.stencil, [&] { return ForwardWorker<T>(turned); });
  });
}

void stencil_backward(Cpu /*cpu*/, const StencilBackwardParams& params) {
  for (const int side : {0, 1}) {
    if (params.gradients[side].data == nullptr) continue;
    StencilBackwardParams turned = params;
    turn_column_into_row(turned.stencil, {&turned.grad, &turned.signs, &turned.inputs[1 - side],
                                          &turned.gradients[side]});
    dispatch_opmath(params.dtype, [&]<class T>(T) {
      for_each_row(turned.stencil, [&] { return BackwardWorker<T>(turned, side); });
    });
  }
}

}  // namespace sceneops::correlation_ops
