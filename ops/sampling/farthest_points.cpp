// farthest_points, and its form for given distances.

#include "ops/common/torch/clouds.h"
#include "ops/common/torch/operator.h"
#include "ops/sampling/kernels.h"
#include "ops/sampling/sampling.h"

namespace sceneops {
namespace sampling_ops {
namespace {

at::Tensor pick(const ArgumentChecker& check, const CloudArguments& clouds,
                const c10::SymInt& count, bool has_distances) {
  const at::Tensor& points = clouds.points;
  check_clouds(check, clouds, kMaxPoints);
  check.require(is_at_least(count, 0), "count", count, "not be negative");
  check.require(is_at_most(count, kMaxPoints), "count", count, "be at most ", kMaxPoints);
  check.result_fits("count", count, {points.sym_size(0), count}, sizeof(int64_t), points.device());
  at::Tensor picks = allocate({points.sym_size(0), count}, at::kLong, points);
  if (points.is_meta()) return picks;
  check_length_values(check, {&clouds, 1});
  if (picks.numel() == 0 || points.numel() == 0) return picks.fill_(-1);

  const Source source = has_distances               ? Source::kDistances
                        : points.size(2) > kBvhDims ? Source::kPlanes
                                                    : Source::kPoints;
  const ContiguousClouds given(source == Source::kPlanes ? points.mT() : points, clouds.lengths);
  Clouds view = given.view();
  view.size = static_cast<int>(points.size(1));
  const FarthestParams params{view,
                              source,
                              static_cast<int>(points.size(0)),
                              points.size(2),
                              static_cast<int>(given.points.element_size()),
                              picks.size(1),
                              address<int64_t>(picks)};
  on_device(points.device(), [&](auto device) { pick_farthest(device, params); });
  return picks;
}

at::Tensor farthest_kernel(const at::Tensor& points, c10::SymInt count, const Lengths& lengths) {
  return pick(ArgumentChecker("farthest_points"),
              {points, "points", lengths.value_or(at::Tensor()), "lengths"}, count, false);
}

at::Tensor by_distances_kernel(const at::Tensor& distances, c10::SymInt count) {
  const ArgumentChecker check("farthest_points");
  check.require(distances.dim() == 3 && are_equal(distances.sym_size(1), distances.sym_size(2)),
                "distances", distances.sym_sizes(), "have shape (B, N, N)");
  return pick(check, {distances, "distances", {}, ""}, count, true);
}

}  // namespace
}  // namespace sampling_ops

at::Tensor farthest_points(const at::Tensor& points, c10::SymInt count,
                           const std::optional<at::Tensor>& lengths) {
  return call<farthest_points>(points, count, lengths);
}

template <>
Implementation<farthest_points> implementation() {
  return {.kernel = sampling_ops::farthest_kernel, .skips_autograd = true};
}

at::Tensor _farthest_by_distances(const at::Tensor& distances, c10::SymInt count) {
  return call<_farthest_by_distances>(distances, count);
}

template <>
Implementation<_farthest_by_distances> implementation() {
  return {.kernel = sampling_ops::by_distances_kernel, .skips_autograd = true};
}

}  // namespace sceneops
