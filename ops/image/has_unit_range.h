#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace sceneops::image_ops {

// Whether each of the (B, C, H, W) images is uint8 or about within 0..1, as (B,) bool. Raises if
// one is not and the host may read that (see image.h). The message calls the images `name`.
at::Tensor has_unit_range(std::string_view name, const at::Tensor& images);

// Whether the host may read a check of images on this device now.
bool waits_for_checks(c10::Device device);

}  // namespace sceneops::image_ops
