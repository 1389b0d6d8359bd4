// _topk_map: the best items of a map of scores.

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/host.h"
#include "ops/detection/operators.h"

namespace sceneops {
namespace detection_ops {
namespace {

at::Tensor topk_map_kernel(const at::Tensor& scores, int64_t k, int64_t group,
                           const std::optional<at::Tensor>& bias, std::optional<double> threshold) {
  const ArgumentChecker check("_topk_map");
  check_map(check, "scores", scores);
  check.between("k", k, 0, kMaxValues);
  check.between("group", group, 1, kMaxValues);
  check.require(are_equal(scores.sym_size(1) % group, 0), "group", group,
                "divide the channels of scores, ", scores.sym_size(1));
  check_bias(check, "bias", bias, scores);
  check_threshold(check, "threshold", threshold);
  check.result_fits("k", k, {scores.sym_size(0), k}, sizeof(int64_t), scores.device());
  at::Tensor picks = allocate({scores.sym_size(0), k}, at::kLong, scores);
  if (scores.is_meta()) return picks;
  if (scores.numel() == 0 || k == 0) return picks.fill_(-1);

  const at::Tensor map = scores.to(kernel_type(scores));
  const at::Tensor added = bias_for(bias, map);
  const TopKParams params{.dtype = dtype_of(map),
                          .images = map.size(0),
                          .channels = static_cast<int>(map.size(1)),
                          .items = static_cast<int>(map.size(1) / group),
                          .group = static_cast<int>(group),
                          .bias = address<void>(added),
                          .threshold = threshold,
                          .picks = address<int64_t>(picks),
                          .picks_per_image = k,
                          .level_count = 1,
                          .levels = {{map_of(map), static_cast<int>(k), 0}}};
  on_device(map.device(), [&](auto device) { select_topk(device, params); });
  return picks;
}

}  // namespace

at::Tensor topk_map(const at::Tensor& scores, int64_t k, int64_t group,
                    const std::optional<at::Tensor>& bias, std::optional<double> threshold) {
  return call<topk_map>(scores, k, group, bias, threshold);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::topk_map> implementation() {
  return {.kernel = detection_ops::topk_map_kernel, .skips_autograd = true};
}

}  // namespace sceneops
