// Padded NMS in three launches, none of which waits: sort, the greedy method, and write the rows.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/cuda/stages.h"

namespace sceneops::nms_ops {
namespace {

struct WriteRow {
  PaddedResults results;

  __device__ void operator()(int64_t row) const {
    results.write(row / results.max_output, static_cast<int>(row % results.max_output));
  }
};

}  // namespace

void suppress_padded(const Gpu& gpu, const NmsParams& params, const PaddedResults& results) {
  const int capacity = params.layout.candidates();
  const int64_t images = params.layout.images;
  const DeviceBuffer<int> ids(images * capacity + images);
  int* counts = params.score_threshold ? ids.get() + images * capacity : nullptr;
  const cuda::SortedIds order{ids.get(), counts, capacity};
  cuda::merge_sort_scores(gpu, params, order);
  cuda::run_greedy(gpu, params,
                   {order, nullptr, results.max_output, results.indices, results.counts});
  for_each_item<128>(gpu, images * results.max_output, WriteRow{results});
}

}  // namespace sceneops::nms_ops
