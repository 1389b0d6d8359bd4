// The warp on the CPU: each row's samples are located once and then serve every channel.

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/cpu/warp_kernels.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// Feature tensors are packed, all in one memory format, so they share their offsets.
template <class T>
class Warp {
 public:
  Warp(const WarpOptions& options, const at::Tensor& input, const at::Tensor& flow)
      : sizes_(sizes_of(input)), options_(options), flow_(accessor_of(flow)) {
    const bool is_planar = input.suggest_memory_format() == at::MemoryFormat::Contiguous;
    channel_stride_ = is_planar ? sizes_.height * sizes_.width : 1;
    column_stride_ = is_planar ? 1 : sizes_.channels;
  }

  void forward(const T* input, T* output) const {
    for_each_row([&](const Row& row, int64_t image, int y) {
      kernels_.sample_row(describe(row, 0, sizes_.channels), input + offset(image, 0, 0),
                          output + offset(image, y, 0));
    });
  }

  void flow_gradient(const T* grad, const T* input, const Accessor& gradient) const {
    const auto scale = static_cast<T>(options_.flow_scale);
    for_each_row([&](const Row& row, int64_t image, int y) {
      std::vector<CornerValues<T>> products(sizes_.width);
      kernels_.add_corner_products(describe(row, 0, sizes_.channels), grad + offset(image, y, 0),
                                   input + offset(image, 0, 0), products.data());
      for (int x = 0; x < sizes_.width; ++x) {
        const Sample<T>& sample = row.samples[x];
        T slope_x = sample.slope_x(products[x].values);
        if (std::isnan(slope_x)) [[unlikely]] {
          products[x] = nonzero_products(sample, grad + offset(image, y, x), input, image);
          slope_x = sample.slope_x(products[x].values);
        }
        *gradient.at<T>(image, 0, y, x) = scale * slope_x;
        *gradient.at<T>(image, 1, y, x) = scale * sample.slope_y(products[x].values);
      }
    });
  }

  // Threads own whole channels, so the scatter needs no atomics and adds in pixel order.
  void add_input_gradient(const T* grad, T* gradient) const {
    const int64_t channels = sizes_.channels;
    // In a channels-last tensor, threads that shared a cache line would pass it back and forth.
    const int64_t group = channel_stride_ == 1 ? 64 / sizeof(T) : 1;
    const int64_t groups = ceil_div(channels, group);
    const int64_t cost = sizes_.height * sizes_.width * group;
    parallel_ranges(sizes_.images * groups, cost, [&](int64_t begin, int64_t end) {
      Row row(sizes_.width);
      for (int64_t image = begin / groups; image * groups < end; ++image) {
        const int64_t first = std::max<int64_t>(begin - image * groups, 0) * group;
        const int64_t last = std::min((end - image * groups) * group, channels);
        for (int y = 0; y < sizes_.height; ++y) {
          locate(image, y, row);
          kernels_.scatter_row(describe(row, first, last), grad + offset(image, y, 0),
                               gradient + offset(image, 0, 0));
        }
      }
    });
  }

 private:
  struct Row {
    explicit Row(int64_t width) : samples(width), taps(width) {}

    std::vector<Sample<T>> samples;
    std::vector<Taps<T>> taps;
  };

  int64_t offset(int64_t image, int64_t y, int64_t x) const {
    return image * sizes_.channels * sizes_.height * sizes_.width +
           (y * sizes_.width + x) * column_stride_;
  }

  // A value that the loss leaves out adds nothing, even if it is not finite.
  CornerValues<T> nonzero_products(const Sample<T>& sample, const T* grad, const T* input,
                                   int64_t image) const {
    CornerValues<T> products{};
    for (int corner = 0; corner < 4; ++corner) {
      if (!sample.has(corner)) continue;
      const T* values = input + offset(image, sample.y + corner / 2, sample.x + corner % 2);
      for (int64_t channel = 0; channel < sizes_.channels; ++channel) {
        const int64_t place = channel * channel_stride_;
        if (grad[place] != 0) products.values[corner] += grad[place] * values[place];
      }
    }
    return products;
  }

  void locate(int64_t image, int y, Row& row) const {
    for (int x = 0; x < sizes_.width; ++x) {
      const Sample<T> sample = locate_sample(
          y, x, *flow_.at<T>(image, 1, y, x), *flow_.at<T>(image, 0, y, x),
          static_cast<int>(sizes_.height), static_cast<int>(sizes_.width),
          static_cast<T>(options_.flow_scale), static_cast<T>(options_.mask_threshold));
      row.samples[x] = sample;
      row.taps[x] = {{sample.weight(0), sample.weight(1), sample.weight(2), sample.weight(3)},
                     offset(0, sample.y, sample.x),
                     sample.corners};
    }
  }

  WarpRow<T> describe(const Row& row, int64_t first_channel, int64_t end_channel) const {
    return {row.taps.data(), sizes_.width,    first_channel,
            end_channel,     channel_stride_, column_stride_};
  }

  template <class Visit>
  void for_each_row(Visit visit) const {
    const int64_t cost = sizes_.width * sizes_.channels;
    parallel_ranges(sizes_.images * sizes_.height, cost, [&](int64_t begin, int64_t end) {
      Row row(sizes_.width);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t image = index / sizes_.height;
        const auto y = static_cast<int>(index % sizes_.height);
        locate(image, y, row);
        visit(row, image, y);
      }
    });
  }

  const WarpKernels<T> kernels_ = warp_kernels<T>();
  NchwSizes sizes_;
  WarpOptions options_;
  Accessor flow_;
  int64_t channel_stride_;
  int64_t column_stride_;
};

at::Tensor packed_like(const at::Tensor& tensor, const at::Tensor& input) {
  return contiguous_as(tensor, opmath_type(input), input.suggest_memory_format());
}

}  // namespace

template <>
void CpuKernels::warp_forward(const WarpOptions& options, const at::Tensor& input,
                              const at::Tensor& flow, const at::Tensor& output) {
  const at::Tensor features = packed_like(input, input);
  const at::Tensor wide_flow = to_opmath(flow);
  const OutputBuffer result(output, opmath_type(input), input.suggest_memory_format());
  dispatch_float(features, [&]<class T>(T) {
    Warp<T>(options, input, wide_flow)
        .forward(features.const_data_ptr<T>(), result.tensor().mutable_data_ptr<T>());
  });
  result.copy_back();
}

template <>
void CpuKernels::warp_backward(const WarpOptions& options, const at::Tensor& grad,
                               const at::Tensor& input, const at::Tensor& flow,
                               const Gradients& gradients) {
  const at::Tensor wide_grad = packed_like(grad, input);
  const at::Tensor wide_flow = to_opmath(flow);
  const OutputBuffer grad_input(gradients[0], opmath_type(input), input.suggest_memory_format());
  const OutputBuffer grad_flow(gradients[1]);
  dispatch_float(wide_grad, [&]<class T>(T) {
    const Warp<T> warp(options, input, wide_flow);
    if (gradients[0].defined()) {
      warp.add_input_gradient(wide_grad.const_data_ptr<T>(),
                              grad_input.tensor().zero_().mutable_data_ptr<T>());
    }
    if (gradients[1].defined()) {
      warp.flow_gradient(wide_grad.const_data_ptr<T>(),
                         packed_like(input, input).const_data_ptr<T>(),
                         accessor_of(grad_flow.tensor()));
    }
  });
  grad_input.copy_back();
  grad_flow.copy_back();
}

}  // namespace sceneops::correlation_ops
