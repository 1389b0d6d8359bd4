#include "ops/common/cpu/parallel.h"
#include "ops/detection/candidate_row.h"

namespace sceneops::detection_ops {

void write_candidates(Cpu cpu, const CandidateParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const int64_t cost = 100 + params.classes;
    for_each_item(cpu, params.images * params.rows_per_image, cost, [&](int64_t index) {
      const CandidateRow<T> row(params, index);
      for (int axis = 0; axis < 2; ++axis) row.write_box(axis);
      for (int label = 0; label < params.classes; ++label) row.write_score(label);
    });
  });
}

void write_proposals(Cpu cpu, const ProposalParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.images * params.rows_per_image, /*item_cost=*/100,
                  WriteProposal<T>{params});
  });
}

void finish_rows(Cpu cpu, const FinishParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(cpu, params.images * (params.rows + 1), /*item_cost=*/20, FinishItem<T>{params});
  });
}

}  // namespace sceneops::detection_ops
