#include "ops/image/has_unit_range.h"
#include "ops/image/prepare_images.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<image_ops::has_unit_range>(m, "_has_unit_range(str name, Tensor images) -> Tensor");
  define<image_ops::prepare_images>(
      m,
      "_prepare_images(str name, Tensor[] images, SymInt[] size, SymInt[] padded_size, "
      "float[] mean, float[] std, bool bgr, int channels, ScalarType dtype, "
      "bool repeat_edge=False) -> (Tensor, Tensor)");
}

}  // namespace sceneops
