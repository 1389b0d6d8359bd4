// The stages from which nms.cu, nms_padded.cu and soft_nms.cu are put together. Pointers are device
// memory.

#pragma once

#include <cstdint>

#include "ops/nms/kernels.h"

namespace sceneops::nms_ops::cuda {

// all_pairs.cu: the whole of suppress(), for a few thousand boxes.
int64_t suppress_all_pairs(const Gpu& gpu, const NmsParams& params, int64_t* kept);

// Each image's ids in sorted order, `capacity` entries apart.
struct SortedIds {
  int* ids;
  int* counts;  // Null if each image has `capacity`.
  int capacity;
};

// merge_sort.cu. `order` has counts if there is a score threshold, or to leave out the keys of 0.
void merge_sort_scores(const Gpu& gpu, const NmsParams& params, const SortedIds& order);
void merge_sort_keys(const Gpu& gpu, const uint64_t* keys, const SortedIds& order,
                     int64_t images = 1);

struct GreedyParams {
  SortedIds order;
  const int* id_of_entry;  // Null if the order's entries are the ids themselves.
  int limit;
  int64_t* kept_entries;  // `limit` apart.
  int64_t* kept_counts;
};

// greedy.cu
void run_greedy(const Gpu& gpu, const NmsParams& params, const GreedyParams& greedy);

}  // namespace sceneops::nms_ops::cuda
