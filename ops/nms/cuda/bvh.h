// The data and the steps of the BVH method, which nms.cu runs. Pointers are device memory.

#pragma once

#include <cstdint>

#include "ops/common/spatial/cuda/bvh.h"
#include "ops/nms/cuda/stages.h"
#include "ops/nms/prefilter.h"

namespace sceneops::nms_ops::cuda {

using spatial::cuda::kFanOut;

constexpr int kBvhLevels = 4;
constexpr int kListed = 31;

enum class Status : uint8_t {
  kUndecided,
  kKept,
  kSuppressed,
  kDeferred,  // Its list overflowed, or it depends on a box whose list did.
};

struct alignas(16) Node {
  Bounds bounds;
  uint32_t members;  // The children that are or hold a box of the status that it was fitted to.
};

// Boxes sit in slots, in the order of their spatial keys.
struct Bvh {
  int size;
  Proxy* proxies;
  void* candidates;
  Node* nodes[kBvhLevels];

  SCENEOPS_INLINE int nodes_at(int level) const {
    return spatial::cuda::nodes_at_level(size, level);
  }

  // Level 0 is always built, and a higher one only if it has more than one node.
  SCENEOPS_INLINE bool has_level(int level) const { return level == 0 || nodes_at(level) > 1; }
};

// The higher-scored boxes that suppress a box if they are kept. A count above kListed means that
// the list overflowed, and the search stopped there. Only an undecided box's list is valid.
struct alignas(128) Suppressors {
  int count;
  int ranks[kListed];
};

// The counters of decide_listed or decide_relisted.
struct Round {
  int started_blocks;
  int deferred;
};

// Those of one pass. Its second round has work only if the first defers a box.
struct Counters {
  Round first;
  Round second;
  int kept;
};

// What the host reads after a pass. It is one word, so that it arrives whole.
struct Summary {
  uint64_t bits;

  SCENEOPS_INLINE static Summary of(const Counters& counters) {
    return {static_cast<uint64_t>(counters.second.deferred) << 32 |
            static_cast<uint32_t>(counters.kept)};
  }

  int kept() const { return static_cast<int>(bits & UINT32_MAX); }
  int deferred() const { return static_cast<int>(bits >> 32); }
};

// bvh_build.cu

// Each also writes 0, 1, 2... to `ids`, unless that is null.
void make_score_keys(const Gpu& gpu, const NmsParams& params, uint64_t* keys, int* ids);
void make_spatial_keys(const Gpu& gpu, const NmsParams& params, const SortedIds& order,
                       uint64_t* keys, int* ids);

// Also marks every box as undecided. Statuses and lists are indexed by rank.
void fill_slots(const Gpu& gpu, const NmsParams& params, const SortedIds& order,
                const int* rank_of_slot, const Bvh& bvh, Status* statuses);
// Fits the nodes to the boxes of one status.
void fit_bounds(const Gpu& gpu, const Bvh& bvh, const Status* statuses, Status status);

struct Pass {
  Bvh bvh;
  Status* statuses;
  Suppressors* lists;  // May be null if the BVH is fitted to the kept boxes.
  Counters* counters;
};

// bvh_search.cu

// Lists each undecided box's suppressors, and clears the counters.
void list_suppressors(const Gpu& gpu, const NmsParams& params, const Pass& pass);
// Searches again for the deferred boxes, skipping suppressed ones. A box is suppressed if it has a
// kept suppressor. It is undecided again if its list now fits, and its warp visited at most
// `max_leaves`. Does nothing unless the first round deferred a box.
void relist_deferred(const Gpu& gpu, const NmsParams& params, const Pass& pass, int max_leaves);

// bvh_decide.cu

// Neither leaves a box undecided.
void decide_listed(const Gpu& gpu, const Pass& pass);
void decide_relisted(const Gpu& gpu, const Pass& pass);

void mark_kept(const Gpu& gpu, const GreedyParams& greedy_on_ranks, Status* statuses);
// Writes a Summary's bits once, so they may be host memory.
void post_summary(const Gpu& gpu, const Counters* counters, uint64_t* summary);

}  // namespace sceneops::nms_ops::cuda
