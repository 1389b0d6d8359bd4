// The casts that Autocast entries apply to their arguments.

#pragma once

#include <ATen/autocast_mode.h>

namespace sceneops {

// While it lives, calls skip autocast on this device type.
template <c10::DeviceType kDevice>
class Autocaster {
 public:
  // float64 and tensors on other devices pass through both casts unchanged.
  at::Tensor to_low(const at::Tensor& tensor) const {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), tensor, kDevice);
  }
  at::Tensor to_float32(const at::Tensor& tensor) const {
    return at::autocast::cached_cast(at::kFloat, tensor, kDevice);
  }

 private:
  c10::impl::ExcludeDispatchKeyGuard guard_{
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice)};
};

}  // namespace sceneops
