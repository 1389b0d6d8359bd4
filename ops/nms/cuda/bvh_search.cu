// Lists each box's suppressors by traversing the BVH.
//
// A warp takes neighbouring slots as its queries, and traverses the BVH once for all of them. At a
// node, each lane loads one child and tests it against the queries that reached the node. So loads
// are shared, while every query prunes for itself. Pairs that pass the prefilter are queued, and
// get the exact test 32 at a time.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/candidates.h"
#include "ops/nms/cuda/bvh.h"
#include "ops/nms/cuda/prefilter.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kWarps = 4;
// What a kept suppressor adds to a query's count: more than all other suppressors can add.
constexpr int kKeptSuppressor = 1 << 16;

template <class Box>
struct SearchParams {
  IouRule<Box> rule;
  Pass pass;
  int queries_per_warp;
  int max_leaves;  // For a second search.
};

struct WarpShared {
  Proxy queries[kWarpSize];
  int found[kWarpSize];
  int queued_slots[2 * kWarpSize];
  int queued_queries[2 * kWarpSize];
};

// Sets of queries are bit masks. A second search reads statuses while other warps write them. Only
// deferred ones change, so a stale status can only lengthen a list.
template <class Box, bool kIsSecond>
class WarpSearch {
 public:
  __device__ WarpSearch(const SearchParams<Box>& params, WarpShared& shared, int first_slot,
                        unsigned queries)
      : params_(params), shared_(shared), first_slot_(first_slot), searching_(queries) {}

  // Returns the queries that found all their suppressors, none of which is known to be kept.
  __device__ unsigned run() {
    constexpr int kTop = kBvhLevels - 1;
    const int roots = ceil_div(params_.pass.bvh.nodes_at(kTop), kFanOut);
    for (int root = 0; root < roots && searching_ != 0; ++root) {
      visit_nodes<kTop>(root * kFanOut, searching_);
    }
    test_queued(queued_);
    return searching_;
  }

 private:
  template <class Others>
  __device__ __forceinline__ unsigned prefiltered(const Others& others, unsigned queries) const {
    unsigned passing = 0;
    while (queries != 0) {
      // Two at a time hide each other's latency. Testing the last one twice does no harm.
      const int first = take_bit(queries);
      const int second = queries != 0 ? take_bit(queries) : first;
      passing |= may_suppress(others, shared_.queries[first]) ? 1U << first : 0;
      passing |= may_suppress(others, shared_.queries[second]) ? 1U << second : 0;
    }
    return passing;
  }

  template <int kLevel>
  __device__ __forceinline__ void visit_nodes(int first, unsigned queries) {
    Node node{Bounds::empty(), 0};
    unsigned passing = lane_index() == 0 ? queries : 0;
    if (params_.pass.bvh.has_level(kLevel)) {
      if (const int index = first + lane_index(); index < params_.pass.bvh.nodes_at(kLevel)) {
        node = params_.pass.bvh.nodes[kLevel][index];
      }
      passing = prefiltered(node.bounds, queries);
    }
    // Equal boxes sit in rank order, so going forwards lists a pile's best first, which is likely
    // kept.
    for (unsigned children = ballot(passing != 0); children != 0; children &= children - 1) {
      const int child = __ffs(children) - 1;
      const unsigned entering = shuffle(passing, child) & searching_;
      if (entering == 0) continue;
      if constexpr (kLevel > 0) {
        visit_nodes<kLevel - 1>((first + child) * kFanOut, entering);
      } else {
        visit_slots((first + child) * kFanOut, shuffle(node.members, child), entering);
      }
    }
  }

  __device__ __forceinline__ void visit_slots(int first, unsigned members, unsigned queries) {
    if (kIsSecond && leaves_++ == params_.max_leaves) {
      searching_ = 0;
      return;
    }
    const int slot = first + lane_index();
    const Proxy proxy =
        has_bit(members, lane_index()) ? params_.pass.bvh.proxies[slot] : Proxy::inactive();
    unsigned passing = prefiltered(proxy, queries);
    if (kIsSecond && passing != 0 && params_.pass.statuses[proxy.rank] == Status::kSuppressed)
      passing = 0;
    for (unsigned lanes; (lanes = ballot(passing != 0)) != 0;) {
      if (passing != 0) {
        const int position = queued_ + lanes_before(lanes);
        shared_.queued_slots[position] = slot;
        shared_.queued_queries[position] = take_bit(passing);
      }
      queued_ += __popc(lanes);
      if (queued_ >= kWarpSize) {
        test_queued(kWarpSize);
        passing &= searching_;
      }
    }
  }

  // Tests the last `count` queued pairs, and retires the queries that have found enough.
  __device__ __forceinline__ void test_queued(int count) {
    queued_ -= count;
    __syncwarp();
    if (lane_index() < count) {
      const int slot = shared_.queued_slots[queued_ + lane_index()];
      const int query = shared_.queued_queries[queued_ + lane_index()];
      const auto* candidates = static_cast<const Candidate<Box>*>(params_.pass.bvh.candidates);
      const Candidate<Box> higher = candidates[slot];
      const Candidate<Box> own = candidates[first_slot_ + query];
      const int rank = params_.pass.bvh.proxies[slot].rank;
      if (params_.rule.suppresses(higher, own)) {
        if (kIsSecond && params_.pass.statuses[rank] == Status::kKept) {
          atomicAdd(&shared_.found[query], kKeptSuppressor);
        } else if (const int position = atomicAdd(&shared_.found[query], 1); position < kListed) {
          params_.pass.lists[shared_.queries[query].rank].ranks[position] = rank;
        }
      }
    }
    __syncwarp();
    searching_ &= ballot(shared_.found[lane_index()] <= kListed);
  }

  const SearchParams<Box>& params_;
  WarpShared& shared_;
  int first_slot_;
  unsigned searching_;
  int queued_ = 0;
  int leaves_ = 0;
};

template <class Box, bool kIsSecond>
__global__ void __launch_bounds__(kWarps* kWarpSize) search_kernel(const SearchParams<Box> params) {
  const Pass& pass = params.pass;
  if (kIsSecond && pass.counters->first.deferred == 0) return;
  if (!kIsSecond && thread_in_grid() == 0) *pass.counters = {};

  __shared__ WarpShared warps_shared[kWarps];
  WarpShared& shared = warps_shared[warp_index()];
  const int first_slot = (blockIdx.x * kWarps + warp_index()) * params.queries_per_warp;
  const int slot = first_slot + lane_index();
  const bool exists = lane_index() < params.queries_per_warp && slot < pass.bvh.size;
  const Proxy proxy = exists ? pass.bvh.proxies[slot] : Proxy::inactive();
  const bool is_query =
      exists && pass.statuses[proxy.rank] == (kIsSecond ? Status::kDeferred : Status::kUndecided);
  const unsigned queries = ballot(is_query && !proxy.is_inactive());
  if (kIsSecond && queries == 0) return;
  shared.queries[lane_index()] = proxy;
  shared.found[lane_index()] = 0;
  __syncwarp();

  const unsigned complete = WarpSearch<Box, kIsSecond>(params, shared, first_slot, queries).run();

  if (!is_query) return;
  const int found = shared.found[lane_index()];
  if (!kIsSecond || pass.lists) pass.lists[proxy.rank].count = found;
  if (kIsSecond && found >= kKeptSuppressor) pass.statuses[proxy.rank] = Status::kSuppressed;
  if (kIsSecond && has_bit(complete, lane_index())) pass.statuses[proxy.rank] = Status::kUndecided;
}

template <bool kIsSecond>
void search(const Gpu& gpu, const NmsParams& params, const Pass& pass, int max_leaves) {
  // A traversal is a chain of dependent loads, so give a warp fewer queries until the GPU is full.
  constexpr int kWarpsToFillAMultiprocessor = 24;
  constexpr int kMinQueries = 2;
  const int size = pass.bvh.size;
  int queries = kWarpSize;
  while (queries > kMinQueries &&
         size / queries < gpu.multiprocessors * kWarpsToFillAMultiprocessor) {
    queries /= 2;
  }
  with_candidates(params, [&]<class Box>(const Candidates<Box>& candidates) {
    launch(search_kernel<Box, kIsSecond>, gpu, ceil_div(size, kWarps * queries), kWarps * kWarpSize,
           0, SearchParams<Box>{candidates.rule, pass, queries, max_leaves});
  });
}

}  // namespace

void list_suppressors(const Gpu& gpu, const NmsParams& params, const Pass& pass) {
  search<false>(gpu, params, pass, 0);
}

void relist_deferred(const Gpu& gpu, const NmsParams& params, const Pass& pass, int max_leaves) {
  search<true>(gpu, params, pass, max_leaves);
}

}  // namespace sceneops::nms_ops::cuda
