#include "ops/lookup/lookup.h"

#include "ops/lookup/host.h"
#include "ops/lookup/served/served.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string window = "Tensor coords, SymInt[] size, int levels=4, int radius=4) -> Tensor";

  define<correlation_pyramid, kLowerPrecision, kLowerPrecision>(
      m,
      "correlation_pyramid(Tensor first, Tensor second, int levels=4, bool stereo=False) -> "
      "Tensor");
  define<pyramid_lookup>(m, "pyramid_lookup(Tensor pyramid, " + window);
  define<feature_pyramid, kLowerPrecision>(
      m, "feature_pyramid(Tensor second, int levels=4, bool stereo=False) -> Tensor");
  define<feature_lookup, kLowerPrecision, kLowerPrecision>(
      m, "feature_lookup(Tensor first, Tensor features, " + window);
  define<lookup_ops::feature_pyramid_backward>(
      m, "_feature_pyramid_backward(Tensor grad, SymInt[] size, int levels) -> Tensor");
  define<lookup_ops::lookup_backward>(
      m,
      "_lookup_backward(Tensor grad, Tensor? first, Tensor table, Tensor coords, SymInt[] size, "
      "int levels, int radius, bool[3] output_mask) -> (Tensor, Tensor, Tensor)");

  define<lookup_ops::instance_norm>(
      m, "_instance_norm(Tensor map, float eps, bool relu, Tensor? residual) -> Tensor");
  define<lookup_ops::scores_if_small>(
      m, "_scores_if_small(Tensor first, Tensor features, int levels, int most_bytes) -> Tensor");
  define<lookup_ops::lookup_flow>(
      m,
      "_lookup_flow(Tensor first, Tensor features, Tensor scores, Tensor flow, int levels, "
      "int radius, int channels) -> Tensor");
  define<lookup_ops::gru_gate>(
      m,
      "_gru_gate(Tensor state, Tensor gates, Tensor context, Tensor? candidate, bool keeps_input) "
      "-> Tensor");
  define<lookup_ops::upsample_eightfold>(
      m, "_upsample_eightfold(Tensor flow, Tensor? logits, SymInt[] size, Tensor valid) -> Tensor");
}

}  // namespace sceneops
