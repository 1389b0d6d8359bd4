// _center_branches: CenterPoint's box branches at the picked pixels, in three launches. It copies
// the pixels that they see, multiplies these by the first weights, and sums the second convolution.

#include <ATen/ops/bmm.h>

#include <numeric>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/centers.h"
#include "ops/detection/centers_host.h"

namespace sceneops {
namespace detection_ops {
namespace {

at::Tensor center_branches_kernel(const at::Tensor& features, const at::Tensor& picks,
                                  int64_t classes, const at::Tensor& first_weight,
                                  const at::Tensor& first_bias, const at::Tensor& second_weight,
                                  const at::Tensor& second_bias, at::IntArrayRef sizes) {
  const ArgumentChecker check("_center_branches");
  check_map(check, "features", features);
  check.between("classes", classes, 1, kMaxValues);
  check_picks(check, picks, classes, "features", features);
  for (const int64_t size : sizes) check.between("sizes", size, 1, kMaxBranchValues);
  const int64_t value_count = std::reduce(sizes.begin(), sizes.end());
  check.require(value_count >= 1 && value_count <= kMaxBranchValues, "sizes", sizes,
                "add up to between 1 and ", kMaxBranchValues);
  check.require(second_weight.dim() == 5, "second_weight", second_weight.sym_sizes(),
                "have shape (T, V, 3, 3, D)");
  const c10::SymInt tasks = picks.sym_size(1);
  const c10::SymInt depth = second_weight.sym_size(4);
  const c10::SymInt hidden = depth * std::ssize(sizes);
  const auto check_weight = [&](std::string_view name, const at::Tensor& weight,
                                c10::SymIntArrayRef shape) {
    check.shape(name, weight, shape, "all tasks' branches");
    check.floating(name, weight);
    check.same_device(name, weight, "features", features);
  };
  check_weight("first_weight", first_weight, {tasks, hidden, 3, 3, features.sym_size(1)});
  check_weight("first_bias", first_bias, {tasks, hidden});
  check_weight("second_weight", second_weight, {tasks, value_count, 3, 3, depth});
  check_weight("second_bias", second_bias, {tasks, value_count});
  const at::ScalarType real = opmath_type(features);
  at::Tensor values =
      allocate({picks.sym_size(0), tasks, picks.sym_size(2), value_count}, real, features);
  if (values.is_meta() || values.numel() == 0) return values;

  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::ScalarType type = kernel_type(features);
  const at::Tensor map = contiguous_as(features, type, at::MemoryFormat::ChannelsLast);
  const at::Tensor given_picks = picks.contiguous();
  const Picks rows = picks_of(given_picks, classes, map);
  const at::Tensor patches =
      allocate({tasks, rows.images * rows.length * kTaps, kTaps * map.size(1)}, type, map);
  const PatchParams copy{rows, address<void>(map), address<void>(patches),
                         map.size(1) * map.element_size()};
  if (patches.numel() > 0) on_device(map.device(), [&](auto on) { copy_patches(on, copy); });
  const at::Tensor filters = contiguous_as(first_weight, type).flatten(2).mT();
  const at::Tensor products =
      (type == real ? at::bmm(patches, filters) : at::bmm(patches, filters, real)).contiguous();

  const at::Tensor given[] = {contiguous_as(first_bias, real), contiguous_as(second_weight, real),
                              contiguous_as(second_bias, real)};
  BranchParams params{rows,
                      dtype_of(products),
                      address<void>(products),
                      address<void>(given[0]),
                      address<void>(given[1]),
                      address<void>(given[2]),
                      address<void>(values),
                      static_cast<int>(sizes.size()),
                      second_weight.size(4),
                      static_cast<int>(value_count)};
  int* next = params.branch_of;
  for (int branch = 0; branch < params.branches; ++branch) {
    next = std::fill_n(next, sizes[branch], branch);
  }
  on_device(map.device(), [&](auto device) { sum_branches(device, params); });
  return values;
}

}  // namespace

at::Tensor center_branches(const at::Tensor& features, const at::Tensor& picks, int64_t classes,
                           const at::Tensor& first_weight, const at::Tensor& first_bias,
                           const at::Tensor& second_weight, const at::Tensor& second_bias,
                           at::IntArrayRef sizes) {
  return call<center_branches>(features, picks, classes, first_weight, first_bias, second_weight,
                               second_bias, sizes);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::center_branches> implementation() {
  return {.kernel = detection_ops::center_branches_kernel,
          .autograd = inference_only<detection_ops::center_branches>};
}

}  // namespace sceneops
