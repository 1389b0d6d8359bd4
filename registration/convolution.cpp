#include "ops/convolution/convolution.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<_join_channels>(
      m,
      "_join_channels(Tensor[] maps, ScalarType dtype, int multiple=1, "
      "Tensor? bias=None, float negative_slope=1., int[] upscales=[]) -> Tensor");
  define<_fused_conv2d>(
      m,
      "_fused_conv2d(Tensor input, Tensor weight, Tensor? bias, int in_channels, int out_channels, "
      "int[] stride, int[] padding, int[] dilation, int groups, float negative_slope, "
      "Tensor? residual, bool resize_residual, Tensor[] appended, int multiple=1, "
      "ScalarType? dtype=None, int[] max_pool=[], int[] output_padding=[], int upscale=1, "
      R"(str activation="leaky_relu") -> Tensor)");
}

}  // namespace sceneops
