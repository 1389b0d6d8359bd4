// The schemas of the mean are torchvision's, so that a saved model needs only the namespace
// changed.

#include "ops/roi_align/roi_align.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string pooling =
      "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
      "int sampling_ratio, bool aligned) -> ";

  // Under autocast the input keeps its dtype: half types are summed in float32 without a cast.
  define<roi_align, kKeep, kFloat32>(m, "roi_align" + pooling + "Tensor");
  define<_roi_align_backward>(
      m,
      "_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
      "int sampling_ratio, bool aligned) -> Tensor");
  define<multiscale_roi_align, kKeep, kFloat32>(
      m,
      "multiscale_roi_align(Tensor[] levels, Tensor rois, float[] spatial_scales, "
      "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
      "float canonical_scale=224., int canonical_level=4) -> Tensor");
  define<roi_align_max>(m, "roi_align_max" + pooling + "Tensor");
  define<_roi_align_max, kKeep, kFloat32>(
      m, "_roi_align_max" + pooling + "(Tensor output, Tensor pixels, Tensor fractions)");
}

}  // namespace sceneops
