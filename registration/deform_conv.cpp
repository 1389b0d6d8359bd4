// The schema of deform_conv2d is torchvision's, so that a saved model needs only the namespace
// changed. A compiled one also counts on torchvision's strides, so the result is always contiguous.

#include "ops/deform_conv/deform_conv.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string tensors = "Tensor input, Tensor weight, Tensor offset, Tensor mask, ";
  const std::string options =
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
      "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask";

  // Autocast treats it as a convolution, but does not narrow the positions.
  define<deform_conv2d, kLowerPrecision, kLowerPrecision, kKeep, kKeep, kLowerPrecision>(
      m, "deform_conv2d(" + tensors + "Tensor bias, " + options + ") -> Tensor");
  define<_deform_conv2d_backward>(m,
                                  "_deform_conv2d_backward(Tensor grad, " + tensors + options +
                                      ", bool[4] output_mask) -> (Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace sceneops
