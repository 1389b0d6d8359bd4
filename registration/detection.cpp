#include "ops/detection/operators.h"
#include "registration/define.h"

namespace sceneops {

// None needs autocast: they compute on half types in float32 anyway.
TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<detection_ops::topk_map>(m,
                                  "_topk_map(Tensor scores, int k, int group=1, Tensor? bias=None, "
                                  "float? threshold=None) -> Tensor");
}

}  // namespace sceneops
