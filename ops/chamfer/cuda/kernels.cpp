// The torch side of the CUDA kernels: the choice of search, device, stream and scratch memory.

#include "ops/chamfer/kernels.h"

#include "ops/chamfer/cuda/launchers.h"
#include "ops/common/cuda/runtime.h"
#include "ops/common/torch/launch.h"

namespace sceneops::chamfer_ops {
namespace cuda {
namespace {

bool has_tuned_kernels(const Problem& problem) {
  // Smaller pairs would leave nearly all of a tile, and of its scratch, unused.
  constexpr int kLeastPoints = 32;
  return problem.k == 1 && problem.element_bytes == sizeof(float) &&
         problem.dims <= kMaxTiledDims &&
         problem.queries.size + problem.targets.size >= kLeastPoints;
}

// Costs are in the pairs that the search over all of them meets in the same time on an H100.
bool is_worth_pruning(const Problem& problem) {
  if (problem.dims > kTreeDims) return false;
  const double batch = problem.batch;
  const double queries = problem.queries.size;
  const double targets = problem.targets.size;
  if (has_tuned_kernels(problem)) {
    constexpr double kSetUp = 2.7e8;
    constexpr double kEachPoint = 900;
    return batch * queries * targets > kSetUp + kEachPoint * batch * (queries + targets);
  }
  // A warp that meets all targets takes long even if it is the only one.
  constexpr double kMostToMeet = 8192;
  constexpr double kSetUp = 1.4e7;
  constexpr double kEachPoint = 100;
  return targets > kMostToMeet || (problem.is_mutual() && queries > kMostToMeet) ||
         batch * queries * targets > kSetUp + kEachPoint * batch * (queries + targets);
}

template <class T>
void search_forests(const Gpu& gpu, const Problem& problem, Workspace& memory) {
  const bool is_tuned = has_tuned_kernels(problem);
  const Forests<T> forests(memory, problem, is_tuned || problem.is_mutual());
  check(build_forests(gpu, problem, forests, memory));
  if constexpr (std::is_same_v<T, float>) {
    if (is_tuned) return check(launch_nearest(gpu, problem, forests, memory));
  }
  if (memory.is_sizing()) return;
  check(launch_knn_in_forest(gpu, problem, forests.targets));
  if (problem.is_mutual()) check(launch_knn_in_forest(gpu, problem.reversed(), forests.queries));
}

void search(const Gpu& gpu, const Problem& problem, Workspace& memory) {
  if (is_worth_pruning(problem)) {
    dispatch_float(problem.element_bytes,
                   [&]<class T>(T) { search_forests<T>(gpu, problem, memory); });
  } else if (has_tuned_kernels(problem)) {
    check(launch_tiled(gpu, problem, memory));
  } else {
    check(launch_knn_over_all(gpu, problem, memory));
    if (problem.is_mutual()) check(launch_knn_over_all(gpu, problem.reversed(), memory));
  }
}

}  // namespace
}  // namespace cuda

template <>
void CudaKernels::search(c10::Device device, const Problem& problem) {
  const GpuScope scope(device);
  const Gpu gpu = scope.gpu();
  with_workspace([&](Workspace& memory) { cuda::search(gpu, problem, memory); });
}

template <>
void CudaKernels::gradients(c10::Device device, const GradientJob& job) {
  const GpuScope scope(device);
  check(cuda::launch_gradients(scope.gpu(), job));
}

}  // namespace sceneops::chamfer_ops
