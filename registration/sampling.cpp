#include "ops/sampling/sampling.h"

#include "registration/define.h"

namespace sceneops {

// None needs autocast: features keep their type, and half types are computed in float32.
TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<farthest_points>(
      m, "farthest_points(Tensor points, SymInt count, Tensor? lengths=None) -> Tensor");
  define<_farthest_by_distances>(
      m, "_farthest_by_distances(Tensor distances, SymInt count) -> Tensor");
  define<gather_points>(m, "gather_points(Tensor features, Tensor idx) -> Tensor");
  define<interpolate_points>(
      m, "interpolate_points(Tensor features, Tensor idx, Tensor weights) -> Tensor");
  define<_spread_points>(
      m, "_spread_points(Tensor values, Tensor idx, Tensor? weights, SymInt points) -> Tensor");
}

}  // namespace sceneops
