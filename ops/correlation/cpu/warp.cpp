// The warp on the CPU: each row's samples are located once and then serve every channel.

#include <ATen/Dispatch.h>

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/tensor_maps.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// One row of samples over images that are packed, planar or channels-last.
template <class T, bool kChannelsLast>
class SampleRow {
 public:
  SampleRow(const MapSizes& sizes, const WarpOptions& options, const Maps& flow)
      : sizes_(sizes), options_(options), flow_(flow), pixels_(sizes.width) {}

  struct Pixel {
    Sample<T> sample;
    T weights[4];
    int64_t own;     // Offsets of channel 0: of this pixel,
    int64_t corner;  // and of its sample's first corner.
  };

  void locate(int64_t image, int y) {
    for (int x = 0; x < sizes_.width; ++x) {
      Pixel& pixel = pixels_[x];
      pixel.sample = locate_sample(y, x, *flow_.at<T>(image, 1, y, x), *flow_.at<T>(image, 0, y, x),
                                   static_cast<int>(sizes_.height), static_cast<int>(sizes_.width),
                                   static_cast<T>(options_.flow_scale),
                                   static_cast<T>(options_.mask_threshold));
      for (int corner = 0; corner < 4; ++corner)
        pixel.weights[corner] = pixel.sample.weight(corner);
      pixel.own = offset(image, y, x);
      pixel.corner = offset(image, pixel.sample.y, pixel.sample.x);
    }
  }

  // Calls visit(x, pixel, own, corners, has) for each pixel and each channel of the range, in
  // memory order. `own` and `corners` are offsets; has(k) tells whether corner k counts, and is
  // constant away from the border, so that those loops have no branch.
  template <class Visit>
  void for_each_value(int64_t begin, int64_t end, Visit visit) const {
    const int64_t right = kChannelsLast ? sizes_.channels : 1;
    const int64_t down = right * sizes_.width;
    const int64_t channel_stride = kChannelsLast ? 1 : sizes_.height * sizes_.width;
    const auto visit_pixel = [&](int64_t x, int64_t first, int64_t last) {
      const Pixel pixel = pixels_[x];
      const auto visit_channels = [&](auto has) {
        for (int64_t channel = first; channel < last; ++channel) {
          const int64_t corner = pixel.corner + channel * channel_stride;
          const int64_t corners[4] = {corner, corner + right, corner + down, corner + down + right};
          visit(x, pixel, pixel.own + channel * channel_stride, corners, has);
        }
      };
      if (pixel.sample.corners == Sample<T>::kAllCorners) {
        visit_channels([](int /*corner*/) { return true; });
      } else {
        visit_channels([&](int corner) { return pixel.sample.has(corner); });
      }
    };
    // A few planes at a time share the pixel's bookkeeping without crowding a cache set.
    const int64_t group = kChannelsLast ? end - begin : 4;
    for (int64_t first = begin; first < end; first += group) {
      const int64_t last = std::min(first + group, end);
      for (int64_t x = 0; x < sizes_.width; ++x) visit_pixel(x, first, last);
    }
  }

 private:
  int64_t offset(int64_t image, int64_t y, int64_t x) const {
    const int64_t planes = kChannelsLast ? image : image * sizes_.channels;
    return ((planes * sizes_.height + y) * sizes_.width + x) *
           (kChannelsLast ? sizes_.channels : 1);
  }

  MapSizes sizes_;
  WarpOptions options_;
  Maps flow_;
  std::vector<Pixel> pixels_;
};

template <class T, bool kChannelsLast>
struct Warp {
  MapSizes sizes;
  WarpOptions options;
  Maps flow;

  void forward(const T* input, T* output) const {
    for_each_row([&](const Row& row, int64_t /*image*/, int /*y*/) {
      row.for_each_value(0, sizes.channels,
                         [=](int64_t, const auto& pixel, int64_t own, auto& corners, auto has) {
                           T sum = 0;
                           for (int k = 0; k < 4; ++k) {
                             if (has(k)) sum += pixel.weights[k] * input[corners[k]];
                           }
                           output[own] = sum;
                         });
    });
  }

  void flow_gradient(const T* grad, const T* input, const Maps& gradient) const {
    for_each_row([&](const Row& row, int64_t image, int y) {
      // For each pixel and corner, the sum over channels of gradient times feature.
      struct CornerSums {
        T values[4] = {};
        Sample<T> sample;
      };
      std::vector<CornerSums> sums(sizes.width);
      row.for_each_value(0, sizes.channels,
                         [&](int64_t x, const auto& pixel, int64_t own, auto& corners, auto has) {
                           sums[x].sample = pixel.sample;
                           for (int k = 0; k < 4; ++k) {
                             if (has(k)) sums[x].values[k] += grad[own] * input[corners[k]];
                           }
                         });
      const auto scale = static_cast<T>(options.flow_scale);
      for (int x = 0; x < sizes.width; ++x) {
        *gradient.at<T>(image, 0, y, x) = scale * sums[x].sample.slope_x(sums[x].values);
        *gradient.at<T>(image, 1, y, x) = scale * sums[x].sample.slope_y(sums[x].values);
      }
    });
  }

  // Threads own whole channels, so the scatter needs no atomics and adds in pixel order.
  void add_input_gradient(const T* grad, T* gradient) const {
    const int64_t pixels = sizes.height * sizes.width;
    parallel_ranges(sizes.images * sizes.channels, pixels, [&](int64_t begin, int64_t end) {
      Row row(sizes, options, flow);
      for (int64_t image = begin / sizes.channels; image * sizes.channels < end; ++image) {
        const int64_t first = std::max<int64_t>(begin - image * sizes.channels, 0);
        const int64_t last = std::min(end - image * sizes.channels, sizes.channels);
        for (int y = 0; y < sizes.height; ++y) {
          row.locate(image, y);
          row.for_each_value(first, last,
                             [=](int64_t, const auto& pixel, int64_t own, auto& corners, auto has) {
                               const T value = grad[own];
                               for (int k = 0; k < 4; ++k) {
                                 if (has(k)) gradient[corners[k]] += pixel.weights[k] * value;
                               }
                             });
        }
      }
    });
  }

 private:
  using Row = SampleRow<T, kChannelsLast>;

  template <class Visit>
  void for_each_row(Visit visit) const {
    const int64_t cost = sizes.width * sizes.channels;
    parallel_ranges(sizes.images * sizes.height, cost, [&](int64_t begin, int64_t end) {
      Row row(sizes, options, flow);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t image = index / sizes.height;
        const auto y = static_cast<int>(index % sizes.height);
        row.locate(image, y);
        visit(row, image, y);
      }
    });
  }
};

// Calls run(warp, T{}) with the Warp for the input's wide type and memory format.
template <class Run>
void with_warp(const WarpOptions& options, const at::Tensor& input, const at::Tensor& flow,
               Run run) {
  const at::Tensor wide_flow = widened(flow);
  AT_DISPATCH_FLOATING_TYPES(wide_type(input), "warp", [&] {
    if (input.suggest_memory_format() == at::MemoryFormat::ChannelsLast) {
      run(Warp<scalar_t, true>{sizes_of(input), options, maps_of(wide_flow)}, scalar_t{});
    } else {
      run(Warp<scalar_t, false>{sizes_of(input), options, maps_of(wide_flow)}, scalar_t{});
    }
  });
}

at::Tensor packed_like(const at::Tensor& tensor, const at::Tensor& input) {
  return packed(tensor, wide_type(input), input.suggest_memory_format());
}

}  // namespace

template <>
void CpuKernels::warp_forward(const WarpOptions& options, const at::Tensor& input,
                              const at::Tensor& flow, const at::Tensor& output) {
  const Scratch result(output, wide_type(input), input.suggest_memory_format());
  with_warp(options, input, flow, [&]<class T>(const auto& warp, T) {
    warp.forward(packed_like(input, input).const_data_ptr<T>(),
                 result.tensor().mutable_data_ptr<T>());
  });
  result.deliver();
}

template <>
void CpuKernels::warp_backward(const WarpOptions& options, const at::Tensor& grad,
                               const at::Tensor& input, const at::Tensor& flow,
                               const Gradients& gradients) {
  const at::Tensor wide_grad = packed_like(grad, input);
  const Scratch grad_input(gradients[0], wide_type(input), input.suggest_memory_format());
  const Scratch grad_flow(gradients[1]);
  with_warp(options, input, flow, [&]<class T>(const auto& warp, T) {
    if (gradients[0].defined()) {
      warp.add_input_gradient(wide_grad.const_data_ptr<T>(),
                              grad_input.tensor().zero_().mutable_data_ptr<T>());
    }
    if (gradients[1].defined()) {
      warp.flow_gradient(wide_grad.const_data_ptr<T>(),
                         packed_like(input, input).const_data_ptr<T>(),
                         maps_of(grad_flow.tensor()));
    }
  });
  grad_input.deliver();
  grad_flow.deliver();
}

}  // namespace sceneops::correlation_ops
