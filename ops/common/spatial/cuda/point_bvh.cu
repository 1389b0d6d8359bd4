// Builds point BVHs in one cooperative launch:
//
//   1. A warp fits a quantizer to each cloud.
//   2. One radix sort orders all points by cloud, and then by Hilbert key.
//   3. A warp fills and bounds each leaf, and then each node of one level after another.
//
// For many points, the first two steps are launches of their own, and CUB sorts.

#include "ops/common/cuda/radix_sort.cuh"
#include "ops/common/divider.h"
#include "ops/common/spatial/cuda/point_bvh.cuh"
#include "ops/common/spatial/quantizer.h"

namespace sceneops::spatial::cuda {
namespace {

static_assert(kSamples == kWarpSize);

// The Keys of sort_keys.h. The targets' clouds come first, and then any of the queries. Points past
// a cloud's length sort last within it, so every cloud keeps its range of positions.
template <class T>
struct HilbertKeys {
  struct Row {
    uint64_t bvh_index;
    uint64_t key;

    SCENEOPS_INLINE bool is_valid() const { return true; }
    SCENEOPS_INLINE uint64_t operator[](int64_t column) const {
      return column == 0 ? bvh_index : key;
    }
  };

  CloudPairs clouds;
  int bvh_count;
  Divider target_size;
  Divider query_size;
  Quantizer<T>* quantizers;
  int unused_bits;  // The low bits of a Hilbert key, which are not sorted.

  SCENEOPS_INLINE int target_points() const { return clouds.batch * clouds.targets.size; }
  SCENEOPS_INLINE int64_t columns() const { return 2; }

  SCENEOPS_INLINE uint64_t largest(int64_t column) const {
    return column == 0 ? bvh_count - 1
                       : (uint64_t{1} << (hilbert_key_bits(clouds.dims) - unused_bits)) - 1;
  }

  SCENEOPS_INLINE Row row(int point) const {
    const bool is_target = point < target_points();
    const Clouds side = is_target ? clouds.targets : clouds.queries;
    int cloud = is_target ? point : point - target_points();
    const int index = is_target ? target_size.divmod(cloud) : query_size.divmod(cloud);
    const unsigned bvh_index = is_target ? cloud : clouds.batch + cloud;
    if (index >= side.length(cloud)) return {bvh_index, largest(1)};
    const T* const position = side.point<T>(cloud, index, clouds.dims);
    return {bvh_index, quantizers[bvh_index].hilbert_key(position, clouds.dims) >> unused_bits};
  }
};

template <class T>
struct BuildParams {
  HilbertKeys<T> keys;
  BvhPair<T> bvhs;
  SortMemory sort;
  bool has_query_nodes;
};

__device__ __forceinline__ int warp_in_grid() {
  // Consecutive warps are in different blocks, so that even a few use every multiprocessor.
  return warp_index() * gridDim.x + blockIdx.x;
}

__device__ __forceinline__ int warps_in_grid() {
  return kCooperativeWarps * gridDim.x;
}

// Each lane takes one sample, and ranks it by counting the smaller ones.
template <class T>
__device__ __forceinline__ Quantizer<T> fit_quantizer(const Clouds& side, int cloud, int64_t dims) {
  const int length = side.length(cloud);
  const T* const point = side.point<T>(cloud, sample_index(lane_index(), length), dims);
  T samples[kBvhDims];
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    samples[axis] = axis < dims ? finite_or_zero(point[axis]) : 0;
  }
  Quantizer<T> quantizer;
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    const T own = samples[axis];
    int rank = 0;
#pragma unroll 8
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const T other = shuffle(own, lane);
      rank += other < own || (other == own && lane < lane_index());
    }
    quantizer.fit_axis(axis,
                       [&](int wanted) { return shuffle(own, __ffs(ballot(rank == wanted)) - 1); });
  }
  return quantizer;
}

template <class T>
__device__ __forceinline__ void store_parent(const Node<T>& own, Node<T>* target) {
  const Node<T> bounds{warp_union(own.box), static_cast<int>(warp_min(own.min_index)), {}};
  if (lane_index() == 0) *target = bounds;
}

// The points of `side` start at position `first`, both before and after the sort.
template <class T, class Sorted>
__device__ __forceinline__ void fill_leaf(const Clouds& side, const PointBvh<T>& bvh, int64_t dims,
                                          const Sorted& sorted, int first, int leaf) {
  const int cloud = leaf / bvh.nodes_at(0);
  const int own_leaf = leaf - cloud * bvh.nodes_at(0);
  const int slot = own_leaf * kFanOut + lane_index();
  first += cloud * side.size;
  const int index = slot < side.length(cloud) ? sorted.point(first + slot) - first : kNoPoint;
  T values[kBvhDims];
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    values[axis] = index == kNoPoint ? NAN
                   : axis < dims     ? side.point<T>(cloud, index, dims)[axis]
                                     : 0;
  }
  bvh.leaves[leaf].indices[lane_index()] = index;
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    bvh.leaves[leaf].coordinates[axis][lane_index()] = values[axis];
  }
  store_parent(node_of(values, index), bvh.nodes_of(cloud) + own_leaf);
}

template <class T>
__device__ __forceinline__ void bound_level(const PointBvh<T>& bvh, int level) {
  if (level > bvh.top) return;
  const int offset = bvh.offset_of(level - 1);
  const int children = bvh.nodes_at(level - 1);
  const int count = bvh.nodes_at(level);
  for (int node = warp_in_grid(); node < bvh.clouds * count; node += warps_in_grid()) {
    Node<T>* const lower = bvh.nodes_of(node / count) + offset;
    const int child = node % count * kFanOut + lane_index();
    store_parent(child < children ? lower[child] : empty_node<T>(),
                 lower + children + node % count);
  }
}

template <class T>
__device__ __forceinline__ void fit_quantizers(const BuildParams<T>& params) {
  const CloudPairs& clouds = params.keys.clouds;
  for (int bvh_index = warp_in_grid(); bvh_index < params.keys.bvh_count;
       bvh_index += warps_in_grid()) {
    const bool is_target = bvh_index < clouds.batch;
    const Clouds side = is_target ? clouds.targets : clouds.queries;
    const Quantizer<T> quantizer =
        fit_quantizer<T>(side, is_target ? bvh_index : bvh_index - clouds.batch, clouds.dims);
    if (lane_index() == 0) params.keys.quantizers[bvh_index] = quantizer;
  }
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads) fit_kernel(const BuildParams<T> params) {
  fit_quantizers(params);
}

template <class T>
__global__ void __launch_bounds__(kCooperativeThreads) build_kernel(const BuildParams<T> params) {
  const CloudPairs& clouds = params.keys.clouds;
  const BvhPair<T>& bvhs = params.bvhs;
  if (!params.sort.is_for_cub) {
    params.sort.clear_team_counts(0);
    fit_quantizers(params);
    grid_sync();
  }

  const SortedPoints sorted(params.keys, params.sort);
  const int target_leaves = bvhs.targets.leaf_count();
  for (int leaf = warp_in_grid(); leaf < target_leaves + bvhs.queries.leaf_count();
       leaf += warps_in_grid()) {
    if (leaf < target_leaves) {
      fill_leaf(clouds.targets, bvhs.targets, clouds.dims, sorted, 0, leaf);
    } else {
      fill_leaf(clouds.queries, bvhs.queries, clouds.dims, sorted, params.keys.target_points(),
                leaf - target_leaves);
    }
  }
  const int top = max(bvhs.targets.top, params.has_query_nodes ? bvhs.queries.top : 0);
  for (int level = 1; level <= top; ++level) {
    grid_sync();
    bound_level(bvhs.targets, level);
    if (params.has_query_nodes) bound_level(bvhs.queries, level);
  }
}

// Each digit of the key costs a pass of the sort, and small clouds need fewer bits.
int unused_key_bits(const CloudPairs& clouds, int bvh_count, int points) {
  // A 1-D key has only low bits.
  if (clouds.dims == 1) return 0;
  const int bvh_bits = bit_width(bvh_count - 1);
  const int size_bits = bit_width(max(clouds.queries.size, clouds.targets.size));
  // Enough to separate the points of a surface, with one level of the curve to spare.
  const int wanted = round_up(bvh_bits + 3 * size_bits / 2 + 3, kDigitBits) - bvh_bits;
  // A key that does not fit beside its point's index would have to be computed twice.
  const int room = 63 - bvh_bits - bit_width(points - 1);
  return max(hilbert_key_bits(clouds.dims) - min(wanted, max(room, 3 * kDigitBits)), 0);
}

}  // namespace

template <class T>
BvhPair<T> build_bvhs(const Gpu& gpu, const CloudPairs& clouds, QueryBvh query_bvh,
                      Workspace& workspace, void* kept) {
  const int query_clouds = query_bvh == QueryBvh::kNone ? 0 : clouds.batch;
  const auto place = [&](int count, int size, void* memory) {
    const int64_t bytes = PointBvh<T>(count, size).bytes();
    return PointBvh<T>(count, size, memory ? memory : workspace.take<char>(bytes));
  };
  const BvhPair<T> bvhs{place(query_clouds, clouds.queries.size, nullptr),
                        place(clouds.batch, clouds.targets.size, kept)};
  const int bvh_count = clouds.batch + query_clouds;
  const int points = clouds.batch * clouds.targets.size + query_clouds * clouds.queries.size;
  const int blocks = cooperative_blocks(gpu, points);
  BuildParams<T> params{
      {clouds, bvh_count, Divider(clouds.targets.size), Divider(clouds.queries.size),
       workspace.take<Quantizer<T>>(bvh_count), unused_key_bits(clouds, bvh_count, points)},
      bvhs,
      SortMemory(workspace, points, blocks),
      query_bvh == QueryBvh::kWhole};
  if (workspace.is_sizing()) return bvhs;
  if (params.sort.is_for_cub) {
    launch(fit_kernel<T>, gpu, blocks, kCooperativeThreads, 0, params);
    presort(gpu, params.keys, params.keys, params.sort);
  }
  launch_cooperative(build_kernel<T>, gpu, blocks, kCooperativeThreads, params);
  return bvhs;
}

template BvhPair<float> build_bvhs(const Gpu&, const CloudPairs&, QueryBvh, Workspace&, void*);
template BvhPair<double> build_bvhs(const Gpu&, const CloudPairs&, QueryBvh, Workspace&, void*);

}  // namespace sceneops::spatial::cuda
