#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/detection/candidate_row.h"

namespace sceneops::detection_ops {
namespace {

template <class T>
struct WriteCandidate {
  CandidateParams params;

  __device__ __forceinline__ void operator()(int64_t index) const {
    const CandidateRow<T> row(params, index);
    if (lane_index() < 2) row.write_box(lane_index());
    for (int label = lane_index(); label < params.classes; label += kWarpSize) {
      row.write_score(label);
    }
  }
};

}  // namespace

void write_candidates(const Gpu& gpu, const CandidateParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item_by_warp(gpu, params.images * params.rows_per_image, WriteCandidate<T>{params});
  });
}

void write_proposals(const Gpu& gpu, const ProposalParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    // Small blocks spread a few thousand rows over more multiprocessors.
    for_each_item<64>(gpu, params.images * params.rows_per_image, WriteProposal<T>{params});
  });
}

void finish_rows(const Gpu& gpu, const FinishParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(gpu, params.images * (params.rows + 1), FinishItem<T>{params});
  });
}

}  // namespace sceneops::detection_ops
