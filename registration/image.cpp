// The check of the bundled models' images. Saved models call it.

#include <torch/library.h>

#include "ops/image/has_unit_range.h"
#include "registration/schemas.h"

namespace sceneops::image_ops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def("_has_unit_range(str name, Tensor images) -> Tensor", kCompilable);
}

TORCH_LIBRARY_IMPL(sceneops, CompositeExplicitAutograd, m) {
  m.impl("_has_unit_range", &has_unit_range);
}

TORCH_LIBRARY_IMPL(sceneops, Meta, m) {
  m.impl("_has_unit_range", &has_unit_range_meta);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  skip_autograd(m, {"_has_unit_range"});
}

}  // namespace sceneops::image_ops
