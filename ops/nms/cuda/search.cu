// Finds, in the tree, the boxes that would suppress each query.
//
// A warp takes neighbouring slots as its queries and walks the tree once for all of them. At a node
// each lane loads one child and tests it against the queries that reached the node, so loads are
// shared while every query prunes for itself. Pairs that pass the screen are queued, and tested
// exactly a whole warp at a time.

#include "ops/common/cuda/threads.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/cuda/screen.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kWarps = 4;
static_assert(kFanOut == kWarpSize);

template <class Box>
struct SearchJob {
  Rule<Box> rule;
  Tree tree;
  int queries_per_warp;
  Fate* fates;
  Suppressors* lists;  // Null to search for the deferred boxes, which need only one suppressor.
};

struct WarpMemory {
  Hull queries[kWarpSize];
  int found[kWarpSize];
  int queued_slots[2 * kWarpSize];
  int queued_queries[2 * kWarpSize];
};

// Sets of queries are bit masks.
template <class Box>
class WarpSearch {
 public:
  __device__ WarpSearch(const SearchJob<Box>& job, WarpMemory& memory, int first_slot,
                        unsigned queries)
      : job_(job), memory_(memory), first_slot_(first_slot), searching_(queries) {}

  __device__ void run() {
    constexpr int kTop = kTreeLevels - 1;
    const int roots = ceil_div(job_.tree.nodes_at(kTop), kFanOut);
    for (int root = 0; root < roots && searching_ != 0; ++root) {
      visit_nodes<kTop>(root * kFanOut, searching_);
    }
    confirm_queued(queued_);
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
    if (job_.tree.has_level(kLevel)) {
      if (const int index = first + lane_index(); index < job_.tree.nodes_at(kLevel)) {
        node = job_.tree.nodes[kLevel][index];
      }
      passing = screened(node.bounds, queries);
    }
    // Equal boxes sit in rank order, so going forwards lists the best of a pile: the likely kept.
    for (unsigned children = ballot(passing != 0); children != 0; children &= children - 1) {
      const int child = __ffs(children) - 1;
      const unsigned entering = from_lane(passing, child) & searching_;
      if (entering == 0) continue;
      if constexpr (kLevel > 0) {
        visit_nodes<kLevel - 1>((first + child) * kFanOut, entering);
      } else {
        visit_slots((first + child) * kFanOut, from_lane(node.members, child), entering);
      }
    }
  }

  __device__ __forceinline__ void visit_slots(int first, unsigned members, unsigned queries) {
    const int slot = first + lane_index();
    const Hull hull = has_bit(members, lane_index()) ? job_.tree.hulls[slot] : Hull::inert();
    unsigned passing = screened(hull, queries);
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
    const int room = job_.lists ? kListed : 0;
    queued_ -= count;
    __syncwarp();
    if (lane_index() < count) {
      const int slot = memory_.queued_slots[queued_ + lane_index()];
      const int query = memory_.queued_queries[queued_ + lane_index()];
      const auto* candidates = static_cast<const Candidate<Box>*>(job_.tree.candidates);
      const Candidate<Box> rival = candidates[slot];
      const Candidate<Box> own = candidates[first_slot_ + query];
      const int rank = job_.tree.hulls[slot].rank;
      if (job_.rule.suppresses(rival, own)) {
        const int place = atomicAdd(&memory_.found[query], 1);
        if (place < room) job_.lists[memory_.queries[query].rank].ranks[place] = rank;
      }
    }
    __syncwarp();
    searching_ &= ballot(memory_.found[lane_index()] <= room);
  }

  const SearchJob<Box>& job_;
  WarpMemory& memory_;
  int first_slot_;
  unsigned searching_;
  int queued_ = 0;
};

template <class Box>
__global__ void __launch_bounds__(kWarps* kWarpSize) search_kernel(const SearchJob<Box> job) {
  __shared__ WarpMemory memories[kWarps];
  WarpMemory& memory = memories[warp_index()];
  const int first_slot = (blockIdx.x * kWarps + warp_index()) * job.queries_per_warp;
  const int slot = first_slot + lane_index();
  const bool exists = lane_index() < job.queries_per_warp && slot < job.tree.size;
  const Hull hull = exists ? job.tree.hulls[slot] : Hull::inert();
  const bool is_query =
      exists && job.fates[hull.rank] == (job.lists ? Fate::kOpen : Fate::kDeferred);
  memory.queries[lane_index()] = hull;
  memory.found[lane_index()] = 0;
  __syncwarp();

  WarpSearch<Box>(job, memory, first_slot, ballot(is_query && !hull.is_inert())).run();

  if (!is_query) return;
  const int found = memory.found[lane_index()];
  if (job.lists) {
    job.lists[hull.rank].count = found;
  } else {
    job.fates[hull.rank] = found > 0 ? Fate::kDropped : Fate::kOpen;
  }
}

cudaError_t search(const Gpu& gpu, const Problem& problem, const Tree& tree, Fate* fates,
                   Suppressors* lists) {
  // A walk is a chain of dependent loads, so sharing less pays until the GPU is full of warps.
  constexpr int kWarpsToFillAMultiprocessor = 24;
  constexpr int kLeastQueries = 2;
  int queries = kWarpSize;
  while (queries > kLeastQueries &&
         tree.size / queries < gpu.multiprocessors * kWarpsToFillAMultiprocessor) {
    queries /= 2;
  }
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return launch(search_kernel<Box>, gpu, ceil_div(tree.size, kWarps * queries),
                  kWarps * kWarpSize, 0,
                  SearchJob<Box>{candidates.rule, tree, queries, fates, lists});
  });
}

}  // namespace

cudaError_t list_suppressors(const Gpu& gpu, const Problem& problem, const Tree& tree, Fate* fates,
                             Suppressors* lists) {
  return search(gpu, problem, tree, fates, lists);
}

cudaError_t reopen_deferred(const Gpu& gpu, const Problem& problem, const Tree& tree, Fate* fates) {
  return search(gpu, problem, tree, fates, nullptr);
}

}  // namespace sceneops::nms_ops::cuda
