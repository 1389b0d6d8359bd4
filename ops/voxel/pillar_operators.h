// The operators between pillars and a canvas, on one device. On Meta they stop once the results
// have their shapes.

#pragma once

#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/tensor_matrix.h"

namespace sceneops::voxel_ops {

template <c10::DeviceType kDevice>
class PillarOperators {
 public:
  static at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                                    c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                                    bool channels_last) {
    at::Tensor canvas =
        prepare_scatter_pillars(features, coors, batch_size, height, width, channels_last);
    if constexpr (kComputes) {
      if (canvas.numel() == 0 || features.numel() == 0) return canvas.zero_();
      Device::paint(canvas.device(), pillars_of(coors.contiguous(), canvas),
                    matrix_of(features.contiguous()), maps_of(canvas));
    }
    return canvas;
  }

  static at::Tensor scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
    at::Tensor grad_features = prepare_scatter_pillars_backward(grad, coors);
    if constexpr (kComputes) {
      if (grad.numel() == 0 || grad_features.numel() == 0) return grad_features.zero_();
      Device::read_canvas(grad.device(), pillars_of(coors.contiguous(), grad), maps_of(grad),
                          matrix_of(grad_features));
    }
    return grad_features;
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  static Pillars pillars_of(const at::Tensor& coors, const at::Tensor& canvas) {
    return {matrix_of(coors), coors.size(-2), sizes_of(canvas)};
  }
};

}  // namespace sceneops::voxel_ops
