#include "ops/image/has_unit_range.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<image_ops::has_unit_range>(m, "_has_unit_range(str name, Tensor images) -> Tensor");
}

}  // namespace sceneops
