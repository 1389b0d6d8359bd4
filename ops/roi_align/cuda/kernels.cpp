// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/roi_align/kernels.h"

#include "ops/common/cuda/device_scope.h"
#include "ops/common/cuda/memory.h"
#include "ops/common/tensor_maps.h"
#include "ops/roi_align/cuda/launchers.h"

namespace sceneops::roi_align_ops {
namespace {

class StagedCopy {
 public:
  StagedCopy(const at::Tensor& tensor, const Gpu& gpu)
      : sizes_(sizes_of(tensor)), copy_(staged_elements(sizes_) * tensor.element_size()) {
    check(launch_staging(scalar_of(tensor), sizes_, maps_of(tensor), copy_.get(), gpu));
  }

  ChunkedMaps maps() const { return staged(copy_.get(), sizes_); }

 private:
  MapSizes sizes_;
  Buffer<> copy_;
};

}  // namespace

template <>
void CudaKernels::forward(const Pooling& pooling, const at::Tensor& input, const at::Tensor& rois,
                          const at::Tensor& output) {
  const DeviceScope scope(input);
  const Gpu gpu = scope.gpu();
  const auto pool = [&](const ChunkedMaps& maps) {
    check(launch_forward(scalar_of(input), pooling, maps, rois.const_data_ptr(),
                         output.mutable_data_ptr(), gpu));
  };
  if (is_worth_staging(pooling, maps_of(input), input.element_size())) {
    const StagedCopy copy(input, gpu);
    pool(copy.maps());
  } else {
    pool(in_place(maps_of(input), pooling.channels, input.element_size()));
  }
}

template <>
void CudaKernels::backward(const Pooling& pooling, const at::Tensor& grad, const at::Tensor& rois,
                           const at::Tensor& grad_input) {
  const DeviceScope scope(grad);
  const Gpu gpu = scope.gpu();
  const StagedCopy copy(grad, gpu);
  const Buffer<> scratch(backward_scratch_bytes(scalar_of(grad), pooling));
  check(launch_backward(scalar_of(grad), pooling, copy.maps(), rois.const_data_ptr(), scratch.get(),
                        grad_input.mutable_data_ptr(), gpu));
}

template <>
void CudaKernels::maximum(c10::Device device, Scalar scalar, const MaximumParams& params) {
  const DeviceScope scope(device);
  check(launch_maximum(scalar, params, scope.gpu()));
}

}  // namespace sceneops::roi_align_ops
