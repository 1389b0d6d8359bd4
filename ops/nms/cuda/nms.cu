// NMS on the GPU: the all-pairs method for a few thousand boxes, and the BVH method for more. This
// file chooses, and holds the BVH method's sequence of launches.

#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>
#include <utility>

#include "ops/common/cuda/runtime.h"
#include "ops/nms/candidates.h"
#include "ops/nms/cuda/bvh.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops {
namespace cuda {
namespace {

// The sizes up to which few launches matter more than little work. On an H100, all pairs of 12,288
// clustered boxes take 0.11 ms and the BVH 0.13; of 20,000, 0.23 and 0.16.
constexpr int kMaxAllPairs = 12288;
constexpr int kMaxLabelledAllPairs = 8192;  // More are kept, and a BVH separates the labels.
constexpr int kMaxGreedy = 8192;            // Of the boxes that a pass defers.
constexpr int kMaxMergeSort = 98304;
// A warp whose second search needs more leaves is in a crowd, and a BVH of only the kept boxes
// serves it better.
constexpr int kMaxLeavesToRelist = 64;

int64_t candidate_bytes(const NmsParams& params) {
  return with_candidates(params, [](auto all) -> int64_t { return sizeof(all.at(0, 0)); });
}

struct HasStatus {
  Status wanted;

  SCENEOPS_INLINE bool operator()(Status status) const { return status == wanted; }
};

// Compacts the values whose box has the wanted status.
template <class Values, class Selected>
void select_by_status(const Gpu& gpu, Values values, const Status* statuses, int size,
                      Status wanted, Selected* selected, int* count) {
  with_cub_storage([&](void* storage, size_t& bytes) {
    return cub::DeviceSelect::FlaggedIf(storage, bytes, values, statuses, selected, count, size,
                                        HasStatus{wanted}, gpu.stream);
  });
}

// The indices that sort the keys which make_keys(keys, indices) writes.
template <class MakeKeys>
DeviceBuffer<int> sorting_indices(const Gpu& gpu, int count, int key_bits,
                                  const MakeKeys& make_keys) {
  const DeviceBuffer<uint64_t> keys(count);
  DeviceBuffer<int> indices(count);
  if (count <= kMaxMergeSort) {
    make_keys(keys.get(), nullptr);
    merge_sort_keys(gpu, keys.get(), {indices.get(), nullptr, count});
    return indices;
  }
  make_keys(keys.get(), indices.get());
  const DeviceBuffer<uint64_t> spare_keys(count);
  DeviceBuffer<int> spare_indices(count);
  cub::DoubleBuffer<uint64_t> both_keys(keys.get(), spare_keys.get());
  cub::DoubleBuffer<int> both_indices(indices.get(), spare_indices.get());
  with_cub_storage([&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, both_keys, both_indices, count, 0,
                                           key_bits, gpu.stream);
  });
  return std::move(both_indices.selector == 0 ? indices : spare_indices);
}

DeviceBuffer<int> score_order(const Gpu& gpu, const NmsParams& params) {
  const int count = params.layout.rows;
  if (count > kMaxMergeSort) {
    return sorting_indices(
        gpu, count, 8 * params.scores.element_bytes,
        [&](uint64_t* keys, int* ids) { make_score_keys(gpu, params, keys, ids); });
  }
  DeviceBuffer<int> ids(count);
  merge_sort_scores(gpu, params, {ids.get(), nullptr, count});
  return ids;
}

// The BVH method, which takes near-linear time. Lists have a fixed length, which keeps memory
// linear, so a box in a crowd may be deferred. A pass has these steps:
//
//   1. List each undecided box's suppressors, and decide from the lists. That settles most.
//   2. List the deferred boxes again without the suppressed ones, and decide once more.
//   3. The host waits. If boxes are still deferred, test them against the kept boxes alone.
//
// Those that survive are a smaller NMS, for another pass or for the greedy method.
class BvhNms {
 public:
  BvhNms(const Gpu& gpu, const NmsParams& params, const SortedIds& order, int64_t* kept)
      : gpu_(gpu),
        params_(params),
        order_(order),
        kept_(kept),
        size_(order.capacity),
        proxies_(size_),
        candidates_(size_ * candidate_bytes(params)),
        nodes_(size_ / (kFanOut - 1) + kBvhLevels),
        statuses_(size_),
        counters_(1),
        bvh_{size_, proxies_.get(), candidates_.get(), {nodes_.get()}} {
    for (int level = 1; level < kBvhLevels; ++level) {
      bvh_.nodes[level] = bvh_.nodes[level - 1] + bvh_.nodes_at(level - 1);
    }
    const bool has_labels = params.labels != nullptr;
    const DeviceBuffer<int> rank_of_slot = sorting_indices(
        gpu, size_, kUnlabelledKeyBits + (has_labels ? kLabelBits : 0),
        [&](uint64_t* keys, int* ranks) { make_spatial_keys(gpu, params, order, keys, ranks); });
    fill_slots(gpu, params, order, rank_of_slot.get(), bvh_, statuses_.get());
  }

  int run() const {
    for (int deferred_before = INT32_MAX;;) {
      decide_by_lists();
      const Summary summary = collect_kept();
      const int deferred = summary.deferred();
      if (deferred == 0) return summary.kept();

      fit_bounds(gpu_, bvh_, statuses_.get(), Status::kKept);
      relist_deferred(gpu_, params_, pass_with(nullptr), INT32_MAX);
      // Passes gain little on a long chain of crowded boxes, which does not slow the greedy method.
      if (deferred <= kMaxGreedy || deferred > deferred_before / 2) {
        decide_greedily(deferred);
        return collect_kept().kept();
      }
      deferred_before = deferred;
    }
  }

 private:
  Pass pass_with(Suppressors* lists) const {
    return {bvh_, statuses_.get(), lists, counters_.get()};
  }

  void decide_by_lists() const {
    const DeviceBuffer<Suppressors> lists(size_);
    const Pass pass = pass_with(lists.get());
    fit_bounds(gpu_, bvh_, statuses_.get(), Status::kUndecided);
    list_suppressors(gpu_, params_, pass);
    decide_listed(gpu_, pass);
    relist_deferred(gpu_, params_, pass, kMaxLeavesToRelist);
    decide_relisted(gpu_, pass);
  }

  void decide_greedily(int at_most) const {
    const DeviceBuffer<int> ranks(at_most + 1);
    const SortedIds undecided{ranks.get(), ranks.get() + at_most, at_most};
    select_by_status(gpu_, thrust::counting_iterator<int>(0), statuses_.get(), size_,
                     Status::kUndecided, undecided.ids, undecided.counts);
    // The result's own memory is free until collect_kept fills it.
    const DeviceBuffer<int64_t> kept_count(1);
    const GreedyParams greedy{undecided, order_.ids, at_most, kept_, kept_count.get()};
    run_greedy(gpu_, params_, greedy);
    mark_kept(gpu_, greedy, statuses_.get());
  }

  Summary collect_kept() const {
    select_by_status(gpu_, order_.ids, statuses_.get(), size_, Status::kKept, kept_,
                     &counters_.get()->kept);
    constexpr uint64_t kUnknown = UINT64_MAX;
    const PinnedBuffer<uint64_t> summary(gpu_, kUnknown);
    post_summary(gpu_, counters_.get(), summary.on_device());
    return {summary.poll()};
  }

  const Gpu& gpu_;
  const NmsParams& params_;
  SortedIds order_;
  int64_t* kept_;
  int size_;
  DeviceBuffer<Proxy> proxies_;
  DeviceBuffer<> candidates_;
  DeviceBuffer<Node> nodes_;
  DeviceBuffer<Status> statuses_;
  DeviceBuffer<Counters> counters_;
  Bvh bvh_;
};

}  // namespace
}  // namespace cuda

int64_t suppress(const Gpu& gpu, const NmsParams& params, int64_t* kept) {
  const int size = params.layout.rows;
  if (size <= (params.labels ? cuda::kMaxLabelledAllPairs : cuda::kMaxAllPairs)) {
    return cuda::suppress_all_pairs(gpu, params, kept);
  }
  const DeviceBuffer<int> ids = cuda::score_order(gpu, params);
  return cuda::BvhNms(gpu, params, {ids.get(), nullptr, size}, kept).run();
}

}  // namespace sceneops::nms_ops
