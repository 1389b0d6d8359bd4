#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <tuple>

namespace sceneops::image_ops {

// Makes a network's input from one or two batches of N images of one size. Each is (N, 3, H, W),
// floating in 0..1 or uint8, or else uint8 (N, H, W, 3) RGB, which `bgr` reverses. The images are
// scaled to 0..1, resized bilinearly to `size`, standardised, and padded with zeros to
// `padded_size` and `channels`. With `repeat_edge` they are centred, and padded with their edges.
//
// Returns the batches one after the other, as one NHWC tensor in `dtype`, and (N,) bools that say
// whether image n of every batch is in range. Raises as has_unit_range does. Its message calls the
// images `name`, followed by 1 or 2 if there are two batches.
std::tuple<at::Tensor, at::Tensor> prepare_images(
    std::string_view name, at::TensorList images, c10::SymIntArrayRef size,
    c10::SymIntArrayRef padded_size, c10::ArrayRef<double> mean, c10::ArrayRef<double> deviation,
    bool bgr, int64_t channels, at::ScalarType dtype, bool repeat_edge);

}  // namespace sceneops::image_ops
