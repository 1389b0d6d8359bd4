#include "ops/nms/cuda/bvh.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, Nms) {
  using namespace nms_ops;
  for (int round = 0; round < kRounds; ++round) {
    NmsParams params{};
    params.layout.images = up_to(32);
    params.layout.rows = up_to(1 << 20);
    params.boxes = params.scores = {address(), 0, 0, real_bytes()};
    params.is_rotated = coin();
    cuda::GreedyParams greedy{};
    greedy.order.capacity = params.layout.rows;
    greedy.limit = up_to(1000);
    cuda::Pass pass{};
    pass.bvh.size = params.layout.rows;
    cuda::merge_sort_scores(gpu_, params, greedy.order);
    cuda::run_greedy(gpu_, params, greedy);
    cuda::list_suppressors(gpu_, params, pass);
    params.layout.rows = up_to(12288);
    cuda::suppress_all_pairs(gpu_, params, nullptr);
  }
}

}  // namespace
}  // namespace sceneops
