// NMS on the CPU. It starts with the greedy method, and falls back on the BVH method where boxes
// are crowded.

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/bvh_nms.h"
#include "ops/nms/cpu/by_label.h"
#include "ops/nms/cpu/greedy.h"
#include "ops/nms/cpu/score_order.h"
#include "ops/nms/kernels.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

int suppress_image(const NmsParams& params, int64_t image, int limit, int64_t* kept_ids) {
  ScoreOrder order(params, image, limit);
  return with_candidates(params, [&](const auto& candidates) {
    if (params.labels && order.size() >= LabelGroups::kMinBoxes) {
      return suppress_by_label(candidates, order.all(), kept_ids);
    }
    if (const auto kept = Greedy(candidates, image).run(order, limit, kept_ids)) return *kept;
    return BvhNms(candidates, image, order.all()).run(limit, kept_ids);
  });
}

}  // namespace
}  // namespace cpu

int64_t suppress(Cpu /*cpu*/, const NmsParams& params, int64_t* kept) {
  return cpu::suppress_image(params, 0, params.layout.rows, kept);
}

void suppress_padded(Cpu /*cpu*/, const NmsParams& params, const PaddedResults& results) {
  const int64_t cost = int64_t{params.layout.candidates()} + results.max_output;
  parallel_ranges(params.layout.images, 8 * cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      results.counts[image] = cpu::suppress_image(params, image, results.max_output,
                                                  results.indices + image * results.max_output);
      for (int row = 0; row < results.max_output; ++row) results.write(image, row);
    }
  });
}

}  // namespace sceneops::nms_ops
