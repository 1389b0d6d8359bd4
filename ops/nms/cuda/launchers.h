// The NMS kernels' launchers. Pointers are device memory.

#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/common/cuda/runtime.h"
#include "ops/nms/detection_rows.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops::cuda {

// Each image's candidates in visiting order, `capacity` entries apart.
struct Order {
  int* ids;
  int* counts;  // Null if each image has `capacity`.
  int capacity;
};

// line_up.cu and relay.cu: all pairs of a few thousand boxes, in one launch each.

constexpr int kGroupSize = 32;

// A group's kept boxes in the low half, and its dropped ones in the high half. Many blocks poll
// these, so each has a cache line of its own.
struct alignas(128) Verdicts {
  uint64_t bits;
};

// The boxes of one image, by rank.
struct Lineup {
  int size;
  int* ids;
  Hull* hulls;
  void* candidates;
  Verdicts* verdicts;
  int* started_blocks;

  SCENEOPS_INLINE int groups() const { return ceil_div(size, kGroupSize); }
};

// Fills the lineup, with no verdict yet.
cudaError_t line_up(const Gpu& gpu, const Problem& problem, const Lineup& lineup);
// The count is written once, so it may be host memory. It can arrive before the ids are written.
cudaError_t launch_relay(const Gpu& gpu, const Problem& problem, const Lineup& lineup,
                         int64_t* kept_ids, int64_t* kept_count);

// merge_sort.cu: one launch, and counts that only the device knows. `order` has counts if the
// problem has a score threshold.

cudaError_t merge_sort_scores(const Gpu& gpu, const Problem& problem, const Order& order,
                              Workspace& memory);
cudaError_t merge_sort_keys(const Gpu& gpu, const uint64_t* keys, const Order& order,
                            Workspace& memory);

// bulk.cu: CUB's algorithms. As there, a null `scratch` only asks for `scratch_bytes`.

enum class Fate : uint8_t {
  kOpen,
  kKept,
  kDropped,
  kDeferred,  // Its list of suppressors, or that of a box it depends on, was too short to tell.
};

// `keys` and `ids` each have a second array of the same size to sort into.
struct RadixArrays {
  uint64_t* keys[2];
  int* ids[2];
  int count;
  int key_bits;
};

// Sets `sorted` to the index of the arrays that hold the result.
cudaError_t radix_sort(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                       const RadixArrays& arrays, int& sorted);
cudaError_t select_kept_ids(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                            const Order& order, const Fate* fates, int64_t* ids, int* count);
cudaError_t select_open_ranks(const Gpu& gpu, void* scratch, size_t& scratch_bytes,
                              const Fate* fates, int size, const Order& ranks);

// sweep.cu: all pairs, a chunk of the order at a time, in one launch.

struct Sweep {
  Order order;
  const int* id_of_entry;  // Null if the order's entries are the ids themselves.
  int limit;
  int64_t* kept_entries;  // `limit` apart.
  int64_t* kept_counts;
};

cudaError_t launch_sweep(const Gpu& gpu, const Problem& problem, const Sweep& sweep,
                         Workspace& memory);

// tree.cu, search.cu and decide.cu: the steps of TreeNms in pipelines.cpp.

constexpr int kFanOut = 32;
constexpr int kTreeLevels = 4;
constexpr int kListed = 31;

struct alignas(16) Node {
  Bounds bounds;
  uint32_t members;  // The children that are or hold a box of the fate that the tree was built for.
};

// Boxes sit in slots, in the order of their place keys. A node covers kFanOut slots or nodes.
struct Tree {
  int size;
  Hull* hulls;
  void* candidates;
  Node* nodes[kTreeLevels];

  // Levels count from 0, just above the slots.
  SCENEOPS_INLINE int nodes_at(int level) const { return ((size - 1) >> 5 * (level + 1)) + 1; }

  // Only levels with more than one node are built, but always the lowest.
  SCENEOPS_INLINE bool has_level(int level) const { return level == 0 || nodes_at(level) > 1; }
};

// A count above kListed says that there are more, which the search did not stay to find. Only an
// open box's list has a meaning.
struct alignas(128) Suppressors {
  int count;
  int ranks[kListed];
};

// Of decide_listed or decide_relisted.
struct Round {
  int started_blocks;
  int deferred;
};

// Of one pass. Its second round has work only if the first defers a box.
struct Tally {
  Round first;
  Round second;
  int kept;
};

// What the host learns of a pass. It is one word, so that it arrives whole.
struct Report {
  uint64_t bits;

  SCENEOPS_INLINE static Report of(const Tally& tally) {
    return {static_cast<uint64_t>(tally.second.deferred) << 32 | static_cast<uint32_t>(tally.kept)};
  }

  int kept() const { return static_cast<int>(bits & UINT32_MAX); }
  int deferred() const { return static_cast<int>(bits >> 32); }
};

// Each also numbers its keys in `ids`, unless that is null.
cudaError_t make_score_keys(const Gpu& gpu, const Problem& problem, uint64_t* keys, int* ids);
cudaError_t make_place_keys(const Gpu& gpu, const Problem& problem, const Order& order,
                            uint64_t* keys, int* ids);

// Fills the slots, and opens every box's fate. Fates and lists go by rank.
cudaError_t fill_slots(const Gpu& gpu, const Problem& problem, const Order& order,
                       const int* rank_of_slot, const Tree& tree, Fate* fates);
cudaError_t bound_boxes(const Gpu& gpu, const Tree& tree, const Fate* fates, Fate fate);

struct Pass {
  Tree tree;
  Fate* fates;
  Suppressors* lists;  // May be null if the tree holds only kept boxes.
  Tally* tally;
};

// Lists the boxes in the tree that would suppress each open box, and clears the tally.
cudaError_t list_suppressors(const Gpu& gpu, const Problem& problem, const Pass& pass);
// Searches again for the deferred boxes, passing over dropped rivals. A box is dropped if a kept
// one suppresses it, and opened if its list is now whole within `most_leaves` for its warp. Does
// nothing unless the tally's first round deferred a box.
cudaError_t relist_deferred(const Gpu& gpu, const Problem& problem, const Pass& pass,
                            int most_leaves);

// Each leaves no box open.
cudaError_t decide_listed(const Gpu& gpu, const Pass& pass);
cudaError_t decide_relisted(const Gpu& gpu, const Pass& pass);

cudaError_t mark_kept(const Gpu& gpu, const Sweep& sweep_of_ranks, Fate* fates);
// Writes a Report's bits once, so they may be host memory.
cudaError_t post_report(const Gpu& gpu, const Tally* tally, uint64_t* report);

// results.cu

cudaError_t write_detections(const Gpu& gpu, const DetectionRows& rows);
cudaError_t write_rotated_ious(const Gpu& gpu, const IouProblem& problem);

}  // namespace sceneops::nms_ops::cuda
