// Any correlation on the CPU, term by term.

#include <algorithm>

#include "ops/common/cpu/parallel.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/cpu/row_terms.h"
#include "ops/correlation/kernels.h"
#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {
namespace {

// Of one row of windows. A term has strided loads and a store besides its product.
int64_t cost_of_a_row(const Geometry& geometry) {
  const double terms = terms_per_pixel(geometry) * static_cast<double>(geometry.stencil.pixels()) *
                       geometry.stencil.channels / geometry.rows.count;
  return static_cast<int64_t>(std::min<double>(4 * terms, kMaxExtent));
}

// A channels-last copy pays if there are vectors of channels, and each pixel is read often.
at::Tensor prepared(const Geometry& geometry, const at::Tensor& input) {
  const bool transposes = geometry.stencil.channels >= 16 && terms_per_pixel(geometry) >= 4;
  return transposes ? contiguous_as(input, opmath_type(input), at::MemoryFormat::ChannelsLast)
                    : to_opmath(input);
}

template <class T>
void correlate_directly(const Geometry& geometry, const Accessor& input1, const Accessor& input2,
                        T* output) {
  const Stencil& stencil = geometry.stencil;
  const int64_t cost = cost_of_a_row(geometry);
  parallel_ranges(stencil.images * geometry.rows.count, cost, [&](int64_t begin, int64_t end) {
    const RowTerms<T> terms(geometry, input1, input2);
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
          terms.add_products(input1.at<T>(image, 0, y, 0), input2.at<T>(image, 0, shifted_y, 0),
                             sums);
        }
        sums += stencil.horizontal.count * geometry.windows();
      }
    }
  });
}

// Threads own whole rows of the gradient, and add to each the terms of the windows that it met.
// `side` is 0 for the gradient of input1 and 1 for that of input2.
template <class T>
void add_gradient(const Geometry& geometry, int side, const T* grad, const Accessor& other,
                  const Accessor& gradient) {
  const Stencil& stencil = geometry.stencil;
  const int64_t cost = cost_of_a_row(geometry) * geometry.rows.count / stencil.height;
  parallel_ranges(stencil.images * stencil.height, cost, [&](int64_t begin, int64_t end) {
    RowTerms<T> terms(geometry, gradient, other);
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
                             other.at<T>(image, 0, other_y, 0));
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
  dispatch_float(output, [&]<class T>(T) {
    correlate_directly(geometry, accessor_of(first), accessor_of(second),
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
    const OutputBuffer gradient(gradients[side], grad.scalar_type(), other.suggest_memory_format());
    dispatch_float(grad, [&]<class T>(T) {
      add_gradient(geometry, side, grad.const_data_ptr<T>(), accessor_of(other),
                   accessor_of(gradient.tensor().zero_()));
    });
    gradient.copy_back();
  }
}

}  // namespace sceneops::correlation_ops
