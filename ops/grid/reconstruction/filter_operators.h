// The filters on one device. On Meta they stop once the result has its shape.

#pragma once

#include "ops/common/torch/tensors.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
class FilterOperators {
 public:
  static at::Tensor convolution(Part inputs, Part weights, Part slots, Part keys, Part live,
                                Part meta, int64_t grid_dim) {
    const Grid grid("grid_convolution", slots, keys, live, meta, {grid_dim});
    check_convolution(grid, inputs, weights);
    const at::Tensor window = in_wide_type(weights, inputs);
    return filtered(grid, inputs, [&](FilterJob& job) {
      job.window = static_cast<int>(window.size(0));
      job.weights = window.const_data_ptr();
    });
  }

  static at::Tensor gaussian_filter(Part inputs, Part slots, Part keys, Part live, Part meta,
                                    int64_t grid_dim, int64_t size, double sigma) {
    const Grid grid("grid_gaussian_filter", slots, keys, live, meta, {grid_dim});
    check_gaussian_filter(grid, inputs, size, sigma);
    return filtered(grid, inputs, [&](FilterJob& job) {
      job.window = static_cast<int>(size);
      const auto mass_up_to = [&](int bin) {
        return std::erf(sigma * M_SQRT1_2 * (2 * bin - job.window) / job.window);
      };
      for (int bin = 0; bin < job.window; ++bin) {
        job.taps[bin] =
            Constant::of((mass_up_to(bin + 1) - mass_up_to(bin)) / (2 * mass_up_to(job.window)));
      }
    });
  }

  static void gaussian_filter_in_place(Part embeddings, Part slots, Part keys, Part live, Part meta,
                                       int64_t grid_dim, int64_t size, double sigma) {
    const hash_ops::Guard guard(keys, hash_ops::Access::kWrite);
    embeddings.detach().copy_(
        gaussian_filter(embeddings, slots, keys, live, meta, grid_dim, size, sigma));
  }

 private:
  static at::Tensor in_wide_type(Part tensor, Part inputs) {
    return contiguous_as(tensor.detach(), opmath_type(inputs));
  }

  template <class SetWindow>
  static at::Tensor filtered(const Grid& grid, Part inputs, const SetWindow& set_window) {
    const at::Tensor outputs = allocate(inputs.sym_sizes(), opmath_type(inputs), inputs);
    if constexpr (kDevice != c10::DeviceType::Meta) {
      const at::Tensor source = in_wide_type(inputs, inputs);
      FilterJob job{grid.volume(),
                    address<void>(source),
                    address<void>(outputs),
                    source.scalar_type() == at::kDouble,
                    source.size(2),
                    0,
                    nullptr,
                    {}};
      set_window(job);
      if (job.channels > 0) Kernels<kDevice>::filter(inputs.device(), job);
    }
    return outputs.to(inputs.scalar_type());
  }
};

}  // namespace sceneops::grid_ops::reconstruction
