#include "ops/convolution/convolution.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  // No list is ever meant to be empty: an AOTInductor package passes None for one that is.
  define<_join_channels>(
      m,
      "_join_channels(Tensor[] maps, ScalarType dtype, int multiple=1, Tensor? bias=None, "
      "float negative_slope=1., int[]? upscales=None) -> Tensor");
  define<_fused_conv2d>(
      m,
      "_fused_conv2d(Tensor[] maps, Tensor weight, Tensor? bias, int in_channels, "
      "int out_channels, int[] stride, int[] padding, int[] dilation, int groups=1, "
      "float negative_slope=1., Tensor? residual=None, bool resize_residual=False, int multiple=1, "
      "ScalarType? dtype=None, int[]? max_pool=None, int[]? output_padding=None, int upscale=1, "
      R"(str activation="leaky_relu") -> Tensor)");
}

}  // namespace sceneops
