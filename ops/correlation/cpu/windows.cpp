// Correlations with windows, strides or padding on the CPU.

#include <ATen/Dispatch.h>

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/tensor_maps.h"
#include "ops/correlation/cpu/vector_kernels.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

// Calls visit(window, pixel) for each tap of each window that is inside the image, tap by tap so
// that the inner loop has no branch.
template <class Visit>
void for_each_inner_tap(const Windows& windows, int size, Visit visit) {
  for (int tap = 0; tap < windows.taps; ++tap) {
    const int origin = windows.pixel(0, tap);
    const int64_t begin = std::max(ceil_div(-origin, windows.stride), 0);
    const int64_t end = std::min(ceil_div(size - origin, windows.stride), windows.count);
    for (int64_t window = begin; window < end; ++window) {
      visit(window, origin + window * windows.stride);
    }
  }
}

// Window sums are separable: first down the rows of a window, then along the one row left.
template <class T>
void sum_planes(const Geometry& geometry, const T* planes, T* sums) {
  const Stencil& stencil = geometry.stencil;
  const VectorKernels<T> kernels = vector_kernels<T>();
  const int64_t count = stencil.images * stencil.shifts() * geometry.rows.count;
  parallel_ranges(count, stencil.width, [&](int64_t begin, int64_t end) {
    std::vector<T> line(stencil.width);
    for (int64_t index = begin; index < end; ++index) {
      const T* plane = planes + index / geometry.rows.count * stencil.pixels();
      std::fill(line.begin(), line.end(), T{0});
      for (int tap = 0; tap < geometry.rows.taps; ++tap) {
        const int64_t y = geometry.rows.pixel(static_cast<int>(index % geometry.rows.count), tap);
        if (is_inside(y, stencil.height)) {
          kernels.add_scaled(line.data(), 1, plane + y * stencil.width, stencil.width);
        }
      }
      T* row = sums + index * geometry.columns.count;
      std::fill_n(row, geometry.columns.count, T{0});
      for_each_inner_tap(geometry.columns, stencil.width,
                         [&](int64_t window, int64_t x) { row[window] += line[x]; });
    }
  });
}

template <class T>
void spread_planes(const Geometry& geometry, const T* sums, T* planes) {
  const Stencil& stencil = geometry.stencil;
  const VectorKernels<T> kernels = vector_kernels<T>();
  const int64_t count = stencil.images * stencil.shifts() * stencil.height;
  parallel_ranges(count, stencil.width, [&](int64_t begin, int64_t end) {
    const int64_t columns = geometry.columns.count;
    std::vector<T> line(columns);
    for (int64_t index = begin; index < end; ++index) {
      const T* plane = sums + index / stencil.height * geometry.windows();
      std::fill(line.begin(), line.end(), T{0});
      geometry.rows.for_each_on(static_cast<int>(index % stencil.height), [&](int window) {
        kernels.add_scaled(line.data(), 1, plane + window * columns, columns);
      });
      T* row = planes + index * stencil.width;
      std::fill_n(row, stencil.width, T{0});
      for_each_inner_tap(geometry.columns, stencil.width,
                         [&](int64_t window, int64_t x) { row[x] += line[window]; });
    }
  });
}

template <class T>
void correlate_directly(const Geometry& geometry, const Maps& input1, const Maps& input2,
                        T* output) {
  const Stencil& stencil = geometry.stencil;
  const VectorKernels<T> kernels = vector_kernels<T>();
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
            sum += kernels.dot(input1.at<T>(image, 0, y, x), input2.at<T>(image, 0, y2, x2),
                               stencil.channels);
          });
          target[column] = sum;
        }
      }
    }
  });
}

template <class T>
void gather_gradient(const Geometry& geometry, int side, const T* grad, const Maps& other,
                     const Maps& gradient) {
  const Stencil& stencil = geometry.stencil;
  const VectorKernels<T> kernels = vector_kernels<T>();
  const int64_t cost = stencil.shifts() * stencil.width * stencil.channels;
  parallel_ranges(stencil.images * stencil.height, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / stencil.height;
      const auto y = static_cast<int>(index % stencil.height);
      const T* grad_image = grad + image * stencil.shifts() * geometry.windows();
      for (int x = 0; x < stencil.width; ++x) {
        T* sums = gradient.at<T>(image, 0, y, x);
        std::fill_n(sums, stencil.channels, T{0});
        for_each_partner(geometry, grad_image, side, y, x, [&](T weight, int y2, int x2) {
          kernels.add_scaled(sums, weight, other.at<T>(image, 0, y2, x2), stencil.channels);
        });
      }
    }
  });
}

}  // namespace

template <>
void CpuKernels::sum_windows(const Geometry& geometry, const at::Tensor& planes,
                             const at::Tensor& sums) {
  AT_DISPATCH_FLOATING_TYPES(planes.scalar_type(), "sum_windows", [&] {
    sum_planes(geometry, planes.const_data_ptr<scalar_t>(), sums.mutable_data_ptr<scalar_t>());
  });
}

template <>
void CpuKernels::spread_windows(const Geometry& geometry, const at::Tensor& sums,
                                const at::Tensor& planes) {
  AT_DISPATCH_FLOATING_TYPES(sums.scalar_type(), "spread_windows", [&] {
    spread_planes(geometry, sums.const_data_ptr<scalar_t>(), planes.mutable_data_ptr<scalar_t>());
  });
}

template <>
void CpuKernels::direct_forward(const Geometry& geometry, const at::Tensor& input1,
                                const at::Tensor& input2, const at::Tensor& output) {
  AT_DISPATCH_FLOATING_TYPES(output.scalar_type(), "direct_forward", [&] {
    correlate_directly(geometry, maps_of(input1), maps_of(input2),
                       output.mutable_data_ptr<scalar_t>());
  });
}

template <>
void CpuKernels::direct_backward(const Geometry& geometry, const at::Tensor& grad,
                                 const at::Tensor& input1, const at::Tensor& input2,
                                 const Gradients& gradients) {
  for (const int side : {0, 1}) {
    if (!gradients[side].defined()) continue;
    AT_DISPATCH_FLOATING_TYPES(grad.scalar_type(), "direct_backward", [&] {
      gather_gradient(geometry, side, grad.const_data_ptr<scalar_t>(),
                      maps_of(side == 0 ? input2 : input1), maps_of(gradients[side]));
    });
  }
}

}  // namespace sceneops::correlation_ops
