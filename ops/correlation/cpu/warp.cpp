// The warp on the CPU: each row's samples are located once and then serve every channel.

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/correlation/cpu/loops.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// The feature tensors are dense and in one memory format, so they share their offsets.
template <class T>
class Warp {
 public:
  explicit Warp(const WarpParams& params)
      : sizes_(params.sizes), options_(params.options), flow_(params.flow) {
    const bool is_nchw = params.values.channel_stride != 1;
    channel_stride_ = is_nchw ? sizes_.height * sizes_.width : 1;
    column_stride_ = is_nchw ? 1 : sizes_.channels;
  }

  void forward(const T* input, T* output) const {
    for_each_row([&](const Row& row, int64_t image, int y) {
      loops_.sample_row(describe(row, 0, sizes_.channels), input + offset(image, 0, 0),
                        output + offset(image, y, 0));
    });
  }

  void flow_gradient(const T* grad, const T* input, const Accessor& gradient) const {
    const auto scale = static_cast<T>(options_.flow_scale);
    for_each_row([&](const Row& row, int64_t image, int y) {
      std::vector<CornerValues<T>> products(sizes_.width);
      loops_.add_corner_products(describe(row, 0, sizes_.channels), grad + offset(image, y, 0),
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
    // In NHWC, threads take whole cache lines of channels, to avoid false sharing.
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
          loops_.scatter_row(describe(row, first, last), grad + offset(image, y, 0),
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

  // A channel whose gradient is zero adds nothing, even if its value is not finite.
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

  const WarpLoops<T> loops_ = warp_loops<T>();
  NchwSizes sizes_;
  WarpOptions options_;
  Accessor flow_;
  int64_t channel_stride_;
  int64_t column_stride_;
};

}  // namespace

void warp_forward(Cpu /*cpu*/, const WarpParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    Warp<T>(params).forward(static_cast<T*>(params.input.data),
                            static_cast<T*>(params.values.data));
  });
}

void warp_backward(Cpu /*cpu*/, const WarpParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const Warp<T> warp(params);
    const auto* grad = static_cast<const T*>(params.values.data);
    if (params.grad_input.data != nullptr) {
      warp.add_input_gradient(grad, static_cast<T*>(params.grad_input.data));
    }
    if (params.grad_flow.data != nullptr) {
      warp.flow_gradient(grad, static_cast<const T*>(params.input.data), params.grad_flow);
    }
  });
}

}  // namespace sceneops::correlation_ops
