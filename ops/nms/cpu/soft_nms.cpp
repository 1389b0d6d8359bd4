// Soft-NMS on the CPU. A pick finds the live boxes that it lowers in a BVH, so the time follows the
// number of such pairs.

#include <algorithm>
#include <atomic>
#include <optional>
#include <queue>
#include <span>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/cpu/radix_sort.h"
#include "ops/nms/cpu/bvh.h"
#include "ops/nms/cpu/by_label.h"
#include "ops/nms/cpu/spatial_order.h"
#include "ops/nms/soft_candidates.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

// A box, with a score that it had at some time.
template <class T>
struct Standing {
  BitsOf<T> key;
  int id;
  int slot;

  // As one comparison, which needs no branch.
  bool operator>(const Standing& other) const { return key + (id > other.id ? 1 : 0) > other.key; }
};

// Yields the live boxes by falling current score. Scores only fall, so a box need not be moved when
// it is lowered, but only if it reaches the front.
template <class T>
class PickQueue {
 public:
  // The boxes come by rising id.
  explicit PickQueue(std::vector<Standing<T>> boxes) : sorted_(std::move(boxes)) {
    sort_by_key(sorted_, [](const Standing<T>& box) { return box.key; });
  }

  // `scores` has the current ones, by slot.
  std::optional<Standing<T>> pop(const std::vector<T>& scores) {
    while (next_ < sorted_.size() || !lowered_.empty()) {
      const bool is_lowered =
          next_ == sorted_.size() || (!lowered_.empty() && sorted_[next_] > lowered_.top());
      const Standing<T> box = is_lowered ? lowered_.top() : sorted_[next_++];
      if (is_lowered) lowered_.pop();
      if (SoftCandidates<T>::is_gone(scores[box.slot])) continue;
      const BitsOf<T> key = score_key(scores[box.slot]);
      if (key == box.key) return box;
      lowered_.push({key, box.id, box.slot});
    }
    return std::nullopt;
  }

 private:
  std::vector<Standing<T>> sorted_;
  size_t next_ = 0;
  std::priority_queue<Standing<T>, std::vector<Standing<T>>, std::greater<>> lowered_;
};

// Picks up to `limit` of the ids, which rise. Writes their scores by id, and calls use(id) for each
// in turn.
template <class T, class Use>
void pick_among(const SoftCandidates<T>& candidates, int64_t image, std::span<const int> ids,
                int limit, T* final_scores, const Use& use) {
  const auto size = static_cast<int>(ids.size());
  if (size == 0) return;
  // Every overlapping box is visited, so a finer order of crowds would gain little.
  const std::vector<KeyedRank> order = spatial_order(size, /*splits_crowds=*/false, [&](int rank) {
    return candidates.proxy(candidates.at(image, ids[rank]));
  });
  ProxyList proxies(size);
  std::vector<typename SoftCandidates<T>::Box> boxes(size);
  std::vector<T> scores(size);
  std::vector<Standing<T>> standings(size);
  for (int slot = 0; slot < size; ++slot) {
    const int id = ids[order[slot].rank];
    boxes[slot] = candidates.at(image, id);
    proxies.set(slot, candidates.proxy(boxes[slot]));
    scores[slot] = candidates.first_score(image, id);
    standings[order[slot].rank] = {score_key(scores[slot]), id, slot};
  }
  Bvh bvh(proxies);
  for (int slot = 0; slot < size; ++slot) bvh.mark(slot);

  PickQueue<T> queue(std::move(standings));
  std::vector<int> near(size);
  std::vector<T> weights(size);
  for (int picks = 0; picks < limit; ++picks) {
    const std::optional<Standing<T>> pick = queue.pop(scores);
    if (!pick) return;
    final_scores[pick->id] = scores[pick->slot];
    use(pick->id);
    bvh.unmark(pick->slot);
    const auto box = boxes[pick->slot];
    int count = 0;
    search(bvh.marked(), candidates.as_query(candidates.proxy(box)), [&](int slot) {
      near[count++] = slot;
      return false;
    });
    // In separate loops, no slow division or exponential has to wait for a branch.
    int lowered = 0;
    for (const int slot : std::span(near).first(count)) {
      const T overlap = candidates.iou(box, boxes[slot]);
      near[lowered] = slot;
      weights[lowered] = overlap;
      lowered += candidates.lowers(overlap) && boxes[slot].label == box.label ? 1 : 0;
    }
    if (candidates.is_gaussian()) {
#pragma omp simd
      for (int i = 0; i < lowered; ++i) weights[i] = candidates.gaussian_weight(weights[i]);
    } else {
      for (int i = 0; i < lowered; ++i) weights[i] = candidates.weight(weights[i]);
    }
    for (int i = 0; i < lowered; ++i) {
      scores[near[i]] = candidates.weighted(scores[near[i]], weights[i]);
      if (candidates.is_gone(scores[near[i]])) bvh.unmark(near[i]);
    }
  }
}

template <class T>
std::vector<int> live_ids(const SoftCandidates<T>& candidates, int64_t image) {
  std::vector<int> ids;
  for (int id = 0; id < candidates.per_image(); ++id) {
    if (!candidates.is_gone(candidates.first_score(image, id))) ids.push_back(id);
  }
  return ids;
}

// The one image's picks, in order. Groups of labels are jobs for any thread.
template <class T>
std::vector<int> pick_by_label(const SoftCandidates<T>& candidates, const int64_t* labels,
                               std::vector<int> ids, T* final_scores) {
  const LabelGroups groups(labels, ids);
  std::vector<uint8_t> is_picked(candidates.per_image());
  std::atomic<int> next = 0;
  parallel_ranges(std::ssize(ids), 256, [&](int64_t, int64_t) {
    for (int group = 0; (group = next++) < groups.count();) {
      pick_among(candidates, 0, groups[group], INT32_MAX, final_scores,
                 [&](int id) { is_picked[id] = 1; });
    }
  });
  std::erase_if(ids, [&](int id) { return is_picked[id] == 0; });
  sort_by_key(ids, [&](int id) { return score_key(final_scores[id]); });
  return ids;
}

template <class T>
void soft_suppress_image(const SoftNmsParams& params, int64_t image, const PaddedResults& results) {
  const SoftCandidates<T> candidates(params);
  T* const final_scores = static_cast<T*>(params.final_scores) + image * candidates.per_image();
  std::vector<int> ids = live_ids(candidates, image);
  int count = 0;
  const auto add = [&](int id) { results.indices[image * results.max_output + count++] = id; };
  if (params.labels && ids.size() >= LabelGroups::kMinBoxes) {
    std::ranges::for_each(pick_by_label(candidates, params.labels, std::move(ids), final_scores),
                          add);
  } else {
    pick_among(candidates, image, ids, results.max_output, final_scores, add);
  }
  results.counts[image] = count;
  for (int row = 0; row < results.max_output; ++row) results.write(image, row);
}

}  // namespace
}  // namespace cpu

void soft_suppress(Cpu /*cpu*/, const SoftNmsParams& params, const PaddedResults& results) {
  const int64_t cost = int64_t{params.layout.candidates()} + results.max_output;
  dispatch_float(params.boxes.element_bytes, [&]<class T>(T) {
    parallel_ranges(params.layout.images, 32 * cost, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        cpu::soft_suppress_image<T>(params, image, results);
      }
    });
  });
}

}  // namespace sceneops::nms_ops
