#include "ops/nms/cuda/pipelines.h"

#include <utility>

#include "ops/common/cuda/runtime.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

// The sizes up to which few launches matter more than little work.
constexpr int kMostToRelay = 12288;
constexpr int kMostToRelayWithLabels = 8192;  // More boxes are kept, and a tree parts the labels.
constexpr int kMostToSweep = 8192;            // Of the boxes that a pass of the tree defers.
constexpr int kMostToMerge = 98304;
// A warp that needs more for its second search is in a crowd, which a tree of kept boxes avoids.
constexpr int kMostLeavesToRelist = 64;

int64_t candidate_bytes(const Problem& problem) {
  return with_candidates(problem, [](auto all) -> int64_t { return sizeof(all.at(0, 0)); });
}

int64_t relay(const Gpu& gpu, const Problem& problem, int64_t* kept) {
  constexpr int64_t kUnknown = -1;
  const PinnedBuffer<int64_t> count(gpu, kUnknown);
  const int size = problem.layout.rows;
  with_workspace([&](Workspace& memory) {
    const Lineup lineup{size,
                        memory.take<int>(size),
                        memory.take<Hull>(size),
                        memory.take<std::byte>(size * candidate_bytes(problem)),
                        memory.take<Verdicts>(ceil_div(size, kGroupSize)),
                        memory.take<int>(1)};
    if (memory.is_sizing()) return;
    check(line_up(gpu, problem, lineup));
    check(launch_relay(gpu, problem, lineup, kept, count.on_device()));
  });
  return count.poll();
}

void sort_scores(const Gpu& gpu, const Problem& problem, const Order& order) {
  with_workspace([&](Workspace& memory) { check(merge_sort_scores(gpu, problem, order, memory)); });
}

void run_sweep(const Gpu& gpu, const Problem& problem, const Sweep& sweep) {
  with_workspace([&](Workspace& memory) { check(launch_sweep(gpu, problem, sweep, memory)); });
}

// Calls run(scratch, scratch_bytes) as CUB expects: first for the size, then for the work. With a
// Carver, the second call would have to ask CUB for the size again.
template <class Run>
void with_cub_scratch(const Run& run) {
  size_t bytes = 0;
  check(run(nullptr, bytes));
  const DeviceBuffer<> scratch(bytes);
  check(run(scratch.get(), bytes));
}

// The indices that sort the keys which make_keys(keys, indices) writes.
template <class MakeKeys>
DeviceBuffer<int> sorting_indices(const Gpu& gpu, int count, int key_bits,
                                  const MakeKeys& make_keys) {
  const DeviceBuffer<uint64_t> keys(count);
  DeviceBuffer<int> indices(count);
  if (count <= kMostToMerge) {
    check(make_keys(keys.get(), nullptr));
    const Order order{indices.get(), nullptr, count};
    with_workspace(
        [&](Workspace& memory) { check(merge_sort_keys(gpu, keys.get(), order, memory)); });
    return indices;
  }
  check(make_keys(keys.get(), indices.get()));
  const DeviceBuffer<uint64_t> spare_keys(count);
  DeviceBuffer<int> spare_indices(count);
  const RadixArrays arrays{
      {keys.get(), spare_keys.get()}, {indices.get(), spare_indices.get()}, count, key_bits};
  int sorted = 0;
  with_cub_scratch([&](void* scratch, size_t& bytes) {
    return radix_sort(gpu, scratch, bytes, arrays, sorted);
  });
  return std::move(sorted == 0 ? indices : spare_indices);
}

DeviceBuffer<int> visiting_order(const Gpu& gpu, const Problem& problem) {
  const int count = problem.layout.rows;
  if (count > kMostToMerge) {
    return sorting_indices(
        gpu, count, 8 * problem.scores.element_bytes,
        [&](uint64_t* keys, int* ids) { return make_score_keys(gpu, problem, keys, ids); });
  }
  DeviceBuffer<int> ids(count);
  sort_scores(gpu, problem, {ids.get(), nullptr, count});
  return ids;
}

// NMS in near-linear time. A pass lists each open box's suppressors and decides from the lists,
// which settles most. Lists have a fixed length, so boxes in a crowd may be deferred. They are
// listed again without the dropped boxes, before the host learns of them. Of any that this leaves,
// those that no kept box suppresses are a smaller NMS problem, for another pass or for the sweep.
class TreeNms {
 public:
  TreeNms(const Gpu& gpu, const Problem& problem, const Order& order, int64_t* kept)
      : gpu_(gpu),
        problem_(problem),
        order_(order),
        kept_(kept),
        size_(order.capacity),
        hulls_(size_),
        candidates_(size_ * candidate_bytes(problem)),
        nodes_(size_ / (kFanOut - 1) + kTreeLevels),
        fates_(size_),
        tally_(1),
        tree_{size_, hulls_.get(), candidates_.get(), {nodes_.get()}} {
    for (int level = 1; level < kTreeLevels; ++level) {
      tree_.nodes[level] = tree_.nodes[level - 1] + tree_.nodes_at(level - 1);
    }
    const bool has_labels = problem.labels != nullptr;
    const DeviceBuffer<int> rank_of_slot =
        sorting_indices(gpu, size_, kUnlabelledKeyBits + (has_labels ? kLabelBits : 0),
                        [&](uint64_t* keys, int* ranks) {
                          return make_place_keys(gpu, problem, order, keys, ranks);
                        });
    check(fill_slots(gpu, problem, order, rank_of_slot.get(), tree_, fates_.get()));
  }

  int run() const {
    for (int deferred_before = INT32_MAX;;) {
      decide_open_boxes();
      const Report report = collect_kept();
      const int deferred = report.deferred();
      if (deferred == 0) return report.kept();

      check(bound_boxes(gpu_, tree_, fates_.get(), Fate::kKept));
      check(relist_deferred(gpu_, problem_, pass_with(nullptr), INT32_MAX));
      // Passes gain little on a long chain of crowded boxes, which the sweep does not mind.
      if (deferred <= kMostToSweep || deferred > deferred_before / 2) {
        sweep_open_boxes(deferred);
        return collect_kept().kept();
      }
      deferred_before = deferred;
    }
  }

 private:
  Pass pass_with(Suppressors* lists) const { return {tree_, fates_.get(), lists, tally_.get()}; }

  void decide_open_boxes() const {
    const DeviceBuffer<Suppressors> lists(size_);
    const Pass pass = pass_with(lists.get());
    check(bound_boxes(gpu_, tree_, fates_.get(), Fate::kOpen));
    check(list_suppressors(gpu_, problem_, pass));
    check(decide_listed(gpu_, pass));
    check(relist_deferred(gpu_, problem_, pass, kMostLeavesToRelist));
    check(decide_relisted(gpu_, pass));
  }

  void sweep_open_boxes(int at_most) const {
    const DeviceBuffer<int> ranks(at_most + 1);
    const Order open{ranks.get(), ranks.get() + at_most, at_most};
    with_cub_scratch([&](void* scratch, size_t& bytes) {
      return select_open_ranks(gpu_, scratch, bytes, fates_.get(), size_, open);
    });
    // The result's own memory is free until collect_kept fills it.
    const DeviceBuffer<int64_t> kept_count(1);
    const Sweep sweep{open, order_.ids, at_most, kept_, kept_count.get()};
    run_sweep(gpu_, problem_, sweep);
    check(mark_kept(gpu_, sweep, fates_.get()));
  }

  Report collect_kept() const {
    with_cub_scratch([&](void* scratch, size_t& bytes) {
      return select_kept_ids(gpu_, scratch, bytes, order_, fates_.get(), kept_,
                             &tally_.get()->kept);
    });
    constexpr uint64_t kUnknown = UINT64_MAX;
    const PinnedBuffer<uint64_t> report(gpu_, kUnknown);
    check(post_report(gpu_, tally_.get(), report.on_device()));
    return {report.poll()};
  }

  const Gpu& gpu_;
  const Problem& problem_;
  Order order_;
  int64_t* kept_;
  int size_;
  DeviceBuffer<Hull> hulls_;
  DeviceBuffer<> candidates_;
  DeviceBuffer<Node> nodes_;
  DeviceBuffer<Fate> fates_;
  DeviceBuffer<Tally> tally_;
  Tree tree_;
};

}  // namespace

int64_t suppress(const Gpu& gpu, const Problem& problem, int64_t* kept) {
  const int size = problem.layout.rows;
  if (size <= (problem.labels ? kMostToRelayWithLabels : kMostToRelay)) {
    return relay(gpu, problem, kept);
  }
  const DeviceBuffer<int> ids = visiting_order(gpu, problem);
  return TreeNms(gpu, problem, {ids.get(), nullptr, size}, kept).run();
}

void detect(const Gpu& gpu, const Problem& problem, const DetectionRows& rows) {
  const int capacity = problem.layout.candidates();
  const int64_t images = problem.layout.images;
  const DeviceBuffer<int> ids(images * capacity + images);
  int* counts = problem.score_threshold ? ids.get() + images * capacity : nullptr;
  const Order order{ids.get(), counts, capacity};
  sort_scores(gpu, problem, order);
  run_sweep(gpu, problem, {order, nullptr, rows.max_output, rows.indices, rows.counts});
  check(write_detections(gpu, rows));
}

}  // namespace sceneops::nms_ops::cuda
