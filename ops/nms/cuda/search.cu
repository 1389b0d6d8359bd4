// Finds, in the tree, the boxes that would suppress each query.
//
// A warp takes neighbouring slots as its queries and walks the tree once for all of them. At a node
// each lane loads one child and tests it against the queries that reached the node, so loads are
// shared while every query prunes for itself. Pairs that pass the screen are queued, and tested
// exactly a whole warp at a time.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/cuda/screen.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kWarps = 4;
static_assert(kFanOut == kWarpSize);
// What a kept suppressor adds to a query's count: more than all other suppressors can add.
constexpr int kBeaten = 1 << 16;

template <class Box>
struct SearchJob {
  Rule<Box> rule;
  Pass pass;
  int queries_per_warp;
  int most_leaves;  // Of a second search.
};

struct WarpMemory {
  Hull queries[kWarpSize];
  int found[kWarpSize];
  int queued_slots[2 * kWarpSize];
  int queued_queries[2 * kWarpSize];
};

// Sets of queries are bit masks. A second search reads fates while other warps write them. Only
// deferred ones change, so a stale fate can lengthen a list and do no other harm.
template <class Box, bool kIsSecond>
class WarpSearch {
 public:
  __device__ WarpSearch(const SearchJob<Box>& job, WarpMemory& memory, int first_slot,
                        unsigned queries)
      : job_(job), memory_(memory), first_slot_(first_slot), searching_(queries) {}

  // Returns the queries that found all their suppressors, none of which is known to be kept.
  __device__ unsigned run() {
    constexpr int kTop = kTreeLevels - 1;
    const int roots = ceil_div(job_.pass.tree.nodes_at(kTop), kFanOut);
    for (int root = 0; root < roots && searching_ != 0; ++root) {
      visit_nodes<kTop>(root * kFanOut, searching_);
    }
    confirm_queued(queued_);
    return searching_;
  }

 private:
  template <class Rivals>
  __device__ __forceinline__ unsigned screened(const Rivals& rivals, unsigned queries) const {
    unsigned passing = 0;
    while (queries != 0) {
      // Two at a time hide each other's latency. Testing the last one twice does no harm.
      const int first = take_bit(queries);
      const int second = queries != 0 ? take_bit(queries) : first;
      passing |= may_suppress(rivals, memory_.queries[first]) ? 1U << first : 0;
      passing |= may_suppress(rivals, memory_.queries[second]) ? 1U << second : 0;
    }
    return passing;
  }

  template <int kLevel>
  __device__ __forceinline__ void visit_nodes(int first, unsigned queries) {
    Node node{Bounds::empty(), 0};
    unsigned passing = lane_index() == 0 ? queries : 0;
    if (job_.pass.tree.has_level(kLevel)) {
      if (const int index = first + lane_index(); index < job_.pass.tree.nodes_at(kLevel)) {
        node = job_.pass.tree.nodes[kLevel][index];
      }
      passing = screened(node.bounds, queries);
    }
    // Equal boxes sit in rank order, so going forwards lists the best of a pile: the likely kept.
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
    if (kIsSecond && leaves_++ == job_.most_leaves) {
      searching_ = 0;
      return;
    }
    const int slot = first + lane_index();
    const Hull hull = has_bit(members, lane_index()) ? job_.pass.tree.hulls[slot] : Hull::inert();
    unsigned passing = screened(hull, queries);
    if (kIsSecond && passing != 0 && job_.pass.fates[hull.rank] == Fate::kDropped) passing = 0;
    for (unsigned lanes; (lanes = ballot(passing != 0)) != 0;) {
      if (passing != 0) {
        const int place = queued_ + lanes_before(lanes);
        memory_.queued_slots[place] = slot;
        memory_.queued_queries[place] = take_bit(passing);
      }
      queued_ += __popc(lanes);
      if (queued_ >= kWarpSize) {
        confirm_queued(kWarpSize);
        passing &= searching_;
      }
    }
  }

  // Tests the last `count` queued pairs, and retires the queries that have found enough.
  __device__ __forceinline__ void confirm_queued(int count) {
    queued_ -= count;
    __syncwarp();
    if (lane_index() < count) {
      const int slot = memory_.queued_slots[queued_ + lane_index()];
      const int query = memory_.queued_queries[queued_ + lane_index()];
      const auto* candidates = static_cast<const Candidate<Box>*>(job_.pass.tree.candidates);
      const Candidate<Box> rival = candidates[slot];
      const Candidate<Box> own = candidates[first_slot_ + query];
      const int rank = job_.pass.tree.hulls[slot].rank;
      if (job_.rule.suppresses(rival, own)) {
        if (kIsSecond && job_.pass.fates[rank] == Fate::kKept) {
          atomicAdd(&memory_.found[query], kBeaten);
        } else if (const int place = atomicAdd(&memory_.found[query], 1); place < kListed) {
          job_.pass.lists[memory_.queries[query].rank].ranks[place] = rank;
        }
      }
    }
    __syncwarp();
    searching_ &= ballot(memory_.found[lane_index()] <= kListed);
  }

  const SearchJob<Box>& job_;
  WarpMemory& memory_;
  int first_slot_;
  unsigned searching_;
  int queued_ = 0;
  int leaves_ = 0;
};

template <class Box, bool kIsSecond>
__global__ void __launch_bounds__(kWarps* kWarpSize) search_kernel(const SearchJob<Box> job) {
  const Pass& pass = job.pass;
  if (kIsSecond && pass.tally->first.deferred == 0) return;
  if (!kIsSecond && thread_in_grid() == 0) *pass.tally = {};

  __shared__ WarpMemory memories[kWarps];
  WarpMemory& memory = memories[warp_index()];
  const int first_slot = (blockIdx.x * kWarps + warp_index()) * job.queries_per_warp;
  const int slot = first_slot + lane_index();
  const bool exists = lane_index() < job.queries_per_warp && slot < pass.tree.size;
  const Hull hull = exists ? pass.tree.hulls[slot] : Hull::inert();
  const bool is_query =
      exists && pass.fates[hull.rank] == (kIsSecond ? Fate::kDeferred : Fate::kOpen);
  const unsigned queries = ballot(is_query && !hull.is_inert());
  if (kIsSecond && queries == 0) return;
  memory.queries[lane_index()] = hull;
  memory.found[lane_index()] = 0;
  __syncwarp();

  const unsigned whole = WarpSearch<Box, kIsSecond>(job, memory, first_slot, queries).run();

  if (!is_query) return;
  const int found = memory.found[lane_index()];
  if (!kIsSecond || pass.lists) pass.lists[hull.rank].count = found;
  if (kIsSecond && found >= kBeaten) pass.fates[hull.rank] = Fate::kDropped;
  if (kIsSecond && has_bit(whole, lane_index())) pass.fates[hull.rank] = Fate::kOpen;
}

template <bool kIsSecond>
cudaError_t search(const Gpu& gpu, const Problem& problem, const Pass& pass, int most_leaves) {
  // A walk is a chain of dependent loads, so sharing less pays until the GPU is full of warps.
  constexpr int kWarpsToFillAMultiprocessor = 24;
  constexpr int kLeastQueries = 2;
  const int size = pass.tree.size;
  int queries = kWarpSize;
  while (queries > kLeastQueries &&
         size / queries < gpu.multiprocessors * kWarpsToFillAMultiprocessor) {
    queries /= 2;
  }
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return launch(search_kernel<Box, kIsSecond>, gpu, ceil_div(size, kWarps * queries),
                  kWarps * kWarpSize, 0,
                  SearchJob<Box>{candidates.rule, pass, queries, most_leaves});
  });
}

}  // namespace

cudaError_t list_suppressors(const Gpu& gpu, const Problem& problem, const Pass& pass) {
  return search<false>(gpu, problem, pass, 0);
}

cudaError_t relist_deferred(const Gpu& gpu, const Problem& problem, const Pass& pass,
                            int most_leaves) {
  return search<true>(gpu, problem, pass, most_leaves);
}

}  // namespace sceneops::nms_ops::cuda
