// Builds the trees of both sides in one cooperative launch, around one sort by cloud and curve.

#include "ops/chamfer/cuda/bounds.cuh"
#include "ops/chamfer/cuda/launchers.h"
#include "ops/common/cuda/radix_sort.cuh"
#include "ops/common/divider.h"

namespace sceneops::chamfer_ops::cuda {
namespace {

static_assert(kFanOut == kWarpSize && kSamples == kWarpSize);

// The targets' clouds come first, and then any of the queries. Points past a length sort last in
// their cloud, so that every cloud keeps its place.
template <class T>
struct CurveKeys {
  struct Row {
    uint64_t tree;
    uint64_t place;

    SCENEOPS_INLINE bool is_valid() const { return true; }
    SCENEOPS_INLINE uint64_t operator[](int64_t column) const { return column == 0 ? tree : place; }
  };

  Problem problem;
  int trees;
  Divider target_size;
  Divider query_size;
  Frame<T>* frames;
  int unused_bits;  // The curve's lowest.

  SCENEOPS_INLINE int target_points() const { return problem.batch * problem.targets.size; }
  SCENEOPS_INLINE int64_t columns() const { return 2; }

  SCENEOPS_INLINE uint64_t largest(int64_t column) const {
    return column == 0 ? trees - 1 : (uint64_t{1} << (curve_bits(problem.dims) - unused_bits)) - 1;
  }

  SCENEOPS_INLINE Row row(int point) const {
    const bool is_target = point < target_points();
    const Side side = is_target ? problem.targets : problem.queries;
    int cloud = is_target ? point : point - target_points();
    const int index = is_target ? target_size.divmod(cloud) : query_size.divmod(cloud);
    const unsigned tree = is_target ? cloud : problem.batch + cloud;
    if (index >= side.length(cloud)) return {tree, largest(1)};
    const T* const position = side.point<T>(cloud, index, problem.dims);
    return {tree, frames[tree].curve_index(position, problem.dims) >> unused_bits};
  }
};

template <class T>
struct BuildJob {
  CurveKeys<T> keys;
  Forests<T> forests;
  SortMemory sort;
};

__device__ __forceinline__ int warp_in_grid() {
  // Neighbouring tasks go to different blocks, so that a few still use every multiprocessor.
  return warp_index() * gridDim.x + blockIdx.x;
}

__device__ __forceinline__ int warps_in_grid() {
  return kCooperativeWarps * gridDim.x;
}

// A lane takes one sample.
template <class T>
__device__ __forceinline__ Frame<T> frame_of(const Side& side, int cloud, int64_t dims) {
  const int length = side.length(cloud);
  const T* const point = side.point<T>(cloud, sample_index(lane_index(), length), dims);
  T samples[kTreeDims];
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    samples[axis] = axis < dims ? finite_or_zero(point[axis]) : 0;
  }
  Frame<T> frame;
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    const T own = samples[axis];
    int rank = 0;
#pragma unroll 8
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const T other = shuffle(own, lane);
      rank += other < own || (other == own && lane < lane_index());
    }
    frame.add_axis(axis,
                   [&](int wanted) { return shuffle(own, __ffs(ballot(rank == wanted)) - 1); });
  }
  return frame;
}

template <class T>
__device__ __forceinline__ void store_bounds_of_warp(const Node<T>& own, Node<T>* target) {
  const Node<T> bounds = bounds_of_warp(own);
  if (lane_index() == 0) *target = bounds;
}

// The side's points start at `first` in the sorted order, as in the given one.
template <class T, class Sorted>
__device__ __forceinline__ void fill_leaf(const Side& side, const Forest<T>& forest, int64_t dims,
                                          const Sorted& sorted, int first, int leaf) {
  const int cloud = leaf / forest.nodes_at(0);
  const int own_leaf = leaf - cloud * forest.nodes_at(0);
  const int slot = own_leaf * kFanOut + lane_index();
  first += cloud * side.size;
  const int index = slot < side.length(cloud) ? sorted.point(first + slot) - first : kNoPoint;
  T values[kTreeDims];
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    values[axis] = index == kNoPoint ? NAN
                   : axis < dims     ? side.point<T>(cloud, index, dims)[axis]
                                     : 0;
  }
  forest.leaves[leaf].indices[lane_index()] = index;
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    forest.leaves[leaf].coordinates[axis][lane_index()] = values[axis];
  }
  store_bounds_of_warp(node_of(values, index), forest.nodes_of(cloud) + own_leaf);
}

template <class T>
__device__ __forceinline__ void bound_level(const Forest<T>& forest, int level) {
  if (level > forest.top) return;
  int offset = 0;
  for (int lower = 0; lower < level - 1; ++lower) offset += forest.nodes_at(lower);
  const int children = forest.nodes_at(level - 1);
  const int count = forest.nodes_at(level);
  for (int task = warp_in_grid(); task < forest.clouds * count; task += warps_in_grid()) {
    Node<T>* const lower = forest.nodes_of(task / count) + offset;
    const int child = task % count * kFanOut + lane_index();
    store_bounds_of_warp(child < children ? lower[child] : empty_node<T>(),
                         lower + children + task % count);
  }
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads) build_kernel(const BuildJob<T> job) {
  const Problem& problem = job.keys.problem;
  const Forests<T>& forests = job.forests;
  job.sort.clear_team_counts(0);
  for (int tree = warp_in_grid(); tree < job.keys.trees; tree += warps_in_grid()) {
    const bool is_target = tree < problem.batch;
    const Side side = is_target ? problem.targets : problem.queries;
    const Frame<T> frame = frame_of<T>(side, is_target ? tree : tree - problem.batch, problem.dims);
    if (lane_index() == 0) job.keys.frames[tree] = frame;
  }
  grid_sync();

  const SortedPoints sorted(job.keys, job.sort, [](int) {});
  const int target_leaves = forests.targets.leaf_count();
  for (int leaf = warp_in_grid(); leaf < target_leaves + forests.queries.leaf_count();
       leaf += warps_in_grid()) {
    if (leaf < target_leaves) {
      fill_leaf(problem.targets, forests.targets, problem.dims, sorted, 0, leaf);
    } else {
      fill_leaf(problem.queries, forests.queries, problem.dims, sorted, job.keys.target_points(),
                leaf - target_leaves);
    }
  }
  const int top = max(forests.targets.top, problem.is_mutual() ? forests.queries.top : 0);
  for (int level = 1; level <= top; ++level) {
    grid_sync();
    bound_level(forests.targets, level);
    if (problem.is_mutual()) bound_level(forests.queries, level);
  }
}

// Each digit of the key costs a pass of the sort, and smaller clouds need a less fine curve.
int unused_curve_bits(const Problem& problem, int trees, int points) {
  // A line's places are in the low bits.
  if (problem.dims == 1) return 0;
  const int tree_bits = bit_width(trees - 1);
  const int size_bits = bit_width(max(problem.queries.size, problem.targets.size));
  // Enough to part the points of a surface, with a level to spare.
  const int wanted = round_up(tree_bits + 3 * size_bits / 2 + 3, kDigitBits) - tree_bits;
  // A key that does not fit beside its point's index would have to be computed twice.
  const int room = 63 - tree_bits - bit_width(points - 1);
  return max(curve_bits(problem.dims) - min(wanted, max(room, 3 * kDigitBits)), 0);
}

}  // namespace

template <class T>
cudaError_t build_forests(const Gpu& gpu, const Problem& problem, const Forests<T>& forests,
                          Workspace& memory) {
  const int trees = forests.targets.clouds + forests.queries.clouds;
  const int points =
      forests.targets.clouds * forests.targets.size + forests.queries.clouds * forests.queries.size;
  const int blocks = cooperative_blocks(gpu, points);
  const BuildJob<T> job{
      {problem, trees, Divider(problem.targets.size), Divider(problem.queries.size),
       memory.take<Frame<T>>(trees), unused_curve_bits(problem, trees, points)},
      forests,
      SortMemory(memory, points, blocks)};
  if (memory.is_sizing()) return cudaSuccess;
  return launch_cooperative(build_kernel<T>, gpu, blocks, kCooperativeThreads, job);
}

template cudaError_t build_forests(const Gpu&, const Problem&, const Forests<float>&, Workspace&);
template cudaError_t build_forests(const Gpu&, const Problem&, const Forests<double>&, Workspace&);

}  // namespace sceneops::chamfer_ops::cuda
