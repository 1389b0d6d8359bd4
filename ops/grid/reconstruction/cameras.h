// From a frame's tensors to what the fusion kernels know of it. Shapes have been checked.

#pragma once

#include "ops/common/torch/checks.h"
#include "ops/grid/reconstruction/fusion.h"

namespace sceneops::grid_ops::reconstruction {

// Raises unless the matrices are a camera's. It waits once if either is on a GPU.
Camera checked_camera(const ArgumentChecker& check, const at::Tensor& intrinsics,
                      const at::Tensor& world_to_camera);
// A Camera's numbers on the matrices' GPU, with no wait.
at::Tensor camera_on_device(const ArgumentChecker& check, const at::Tensor& intrinsics,
                            const at::Tensor& world_to_camera);
Affine inverse_of(const Affine& map);

// The tensor behind an Image. An undefined one has no data.
struct Pixels {
  explicit Pixels(const at::Tensor& image);

  Image image() const;

  at::Tensor tensor;
};

// The tensor behind a DepthImage. Sensors write their integers' greatest value for no reading, and
// 65535 is that too in any wider integer type, which is how many readers hand over 16-bit images.
struct Depths {
  Depths(const at::Tensor& depth, double depth_scale, std::optional<double> depth_max);

  Pixels pixels;
  DepthImage image;
};

}  // namespace sceneops::grid_ops::reconstruction
