// The nearest neighbour through a BVH, for float32.
//
// A warp takes one leaf of queries, which lie close together and so need about the same leaves of
// targets. Where the Hilbert curve jumps within the leaf, the warp splits it into packets.
//
// A few packets need very many leaves, such as one at the centre of a hollow cloud, and one such
// warp would keep the whole GPU waiting. So a warp stops when its budget is spent, and a second
// kernel finishes its queries with a whole block.

#include "ops/chamfer/cuda/packet_searcher.cuh"
#include "ops/chamfer/cuda/searches.h"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kResidentBlocks = 7;  // Leaves a thread 72 registers.
constexpr int kFinishWarps = 16;

// A lane's query, and the BVH that it searches.
struct LaneQuery {
  Side side;
  PointBvh<float> targets;
  int cloud;
  Query<float> query;
  int offset;  // In the results, or -1 for padding.

  __device__ __forceinline__ void write(Found found, unsigned lanes) const {
    if (has_bit(lanes, lane_index()) && found.index != kNoPoint) side.write(offset, found);
  }

  __device__ __forceinline__ Found read() const {
    if (offset < 0) return Found::none();
    return {key_of(static_cast<const float*>(side.distances)[offset]),
            static_cast<int>(side.indices[offset])};
  }
};

struct Unfinished {
  int query_leaf;
  unsigned lanes;
};

struct NearestParams {
  SearchParams search;
  BvhPair<float> bvhs;
  int query_leaves;
  int* unfinished_count;
  Unfinished* unfinished;

  // The queries' leaves are numbered first, and then, for Chamfer, those of the targets.
  __device__ __forceinline__ LaneQuery lane_query(int query_leaf) const {
    const bool is_forward = query_leaf < bvhs.queries.leaf_count();
    const Side side = is_forward ? search.queries : search.targets;
    const PointBvh<float> source = is_forward ? bvhs.queries : bvhs.targets;
    if (!is_forward) query_leaf -= bvhs.queries.leaf_count();
    const int cloud = query_leaf / source.nodes_at(0);
    const int index = source.leaves[query_leaf].indices[lane_index()];
    return {side, is_forward ? bvhs.targets : bvhs.queries, cloud,
            Query<float>::in(source.leaves[query_leaf]),
            index == kNoPoint ? -1 : cloud * side.size + index};
  }
};

// The lanes whose query is much further from the one before than is usual in the leaf.
__device__ __forceinline__ unsigned lanes_after_jumps(const LaneQuery& own) {
  constexpr float kJumpFraction = 0.18F;
  const Query<float> before = shuffle(own.query, max(lane_index() - 1, 0));
  const float step = own.offset < 0 ? 0
                                    : from_bits<float>(distance_bits<1, kBvhDims>(
                                          [&](int axis) { return own.query.point[axis]; },
                                          [&](int axis) { return before.point[axis]; }));
  return ballot(step > kJumpFraction * warp_sum(step));
}

template <int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize, kResidentBlocks)
    nearest_kernel(const NearestParams params) {
  __shared__ SharedTiles tiles[kWarps];
  __shared__ Stack<float> stacks[kWarps];
  const int query_leaf = blockIdx.x * kWarps + uniform_warp_index();
  if (query_leaf >= params.query_leaves) return;
  const LaneQuery own = params.lane_query(query_leaf);
  // The packets share one budget. It grows with the cloud, since other warps then run for longer.
  constexpr int kMinBudget = 700;
  constexpr int kLeavesPerUnit = 16;
  int budget = max(kMinBudget, own.targets.nodes_at(0) / kLeavesPerUnit);
  unsigned starts = lanes_after_jumps(own) | 1;
  unsigned unfinished = 0;
  for (unsigned left = ballot(own.offset >= 0); left != 0;) {
    const unsigned packet = left & kFullMask << take_bit(starts);
    left ^= packet;
    PacketSearcher<kNorm> searcher(own.query, packet, tiles[warp_index()], budget);
    if (!traverse(own.targets, own.cloud, stacks[warp_index()], searcher)) unfinished |= packet;
    own.write(searcher.best(), packet);
    budget = searcher.budget();
  }
  if (unfinished != 0 && lane_index() == 0) {
    params.unfinished[atomicAdd(params.unfinished_count, 1)] = {query_leaf, unfinished};
  }
}

// A block's warps share out the leaves of targets, and resume from the neighbours found so far.
template <int kNorm>
__global__ void __launch_bounds__(kFinishWarps* kWarpSize, 2)
    finish_kernel(const NearestParams params) {
  __shared__ SharedTiles tiles[kFinishWarps];
  __shared__ Found found[kFinishWarps][kWarpSize];
  for (int entry = blockIdx.x; entry < *params.unfinished_count; entry += gridDim.x) {
    const auto [query_leaf, lanes] = params.unfinished[entry];
    const LaneQuery own = params.lane_query(query_leaf);
    PacketSearcher<kNorm> searcher(own.query, lanes, tiles[warp_index()], INT_MAX);
    searcher.start_from(own.read());
    const Node<float>* const nodes = own.targets.nodes_of(own.cloud);
    const int leaves = own.targets.nodes_at(0);
    for (int first = uniform_warp_index(); first < leaves; first += kFinishWarps * kWarpSize) {
      const int lane_leaf = first + lane_index() * kFinishWarps;
      unsigned near = ballot(lane_leaf < leaves &&
                             searcher.bound(Node<float>(nodes[lane_leaf])) < searcher.cutoff());
      while (near != 0) {
        const int leaf = first + take_bit(near) * kFinishWarps;
        const unsigned needing = searcher.lanes_for(nodes[leaf]);
        if (needing != 0) searcher.visit(own.targets.leaves_of(own.cloud)[leaf], needing);
      }
    }
    found[warp_index()][lane_index()] = searcher.best();
    __syncthreads();
    if (warp_index() == 0) {
      Found best = Found::none();
      for (const auto& row : found) best = min(row[lane_index()], best);
      own.write(best, lanes);
    }
    __syncthreads();
  }
}

}  // namespace

void nearest_by_bvh(const Gpu& gpu, const SearchParams& search) {
  with_workspace([&](Workspace& workspace) {
    const BvhPair<float> bvhs =
        build_bvhs<float>(gpu, {search.queries, search.targets, search.batch, search.dims},
                          search.is_mutual() ? QueryBvh::kWhole : QueryBvh::kLeaves, workspace);
    const int query_leaves =
        bvhs.queries.leaf_count() + (search.is_mutual() ? bvhs.targets.leaf_count() : 0);
    const NearestParams params{search, bvhs, query_leaves, workspace.take<int>(1),
                               workspace.take<Unfinished>(query_leaves)};
    if (workspace.is_sizing()) return;
    check(cudaMemsetAsync(params.unfinished_count, 0, sizeof(int), gpu.stream));
    launch(search.norm == 2 ? nearest_kernel<2> : nearest_kernel<1>, gpu,
           ceil_div(query_leaves, kWarps), kWarps * kWarpSize, 0, params);
    constexpr int kBlocksPerMultiprocessor = 8;
    launch(search.norm == 2 ? finish_kernel<2> : finish_kernel<1>, gpu,
           min(query_leaves, kBlocksPerMultiprocessor * gpu.multiprocessors),
           kFinishWarps * kWarpSize, 0, params);
  });
}

}  // namespace sceneops::chamfer_ops::cuda
