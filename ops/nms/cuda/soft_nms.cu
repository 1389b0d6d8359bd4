// Soft-NMS on the GPU. Picks follow each other, and each is a reduction, so latency rules. But
// boxes that no chain of interacting pairs connects are independent. So the steps, none of which
// waits:
//
//   1. Sort the live boxes by label, size and position.
//   2. Find the connected groups with a union-find, and sort by group.
//   3. A block makes each group's picks. A pick reads only the tiles of boxes that it may lower.
//   4. Sort the picks by their final scores, which is the order in which one list would give them.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/cuda/prefilter.cuh"
#include "ops/nms/cuda/stages.h"
#include "ops/nms/keys.h"
#include "ops/nms/soft_candidates.h"

namespace sceneops::nms_ops {
namespace cuda {
namespace {

constexpr int kPickThreads = 512;
constexpr int kPickWarps = kPickThreads / kWarpSize;
// A box near more tiles than this is in a crowd, whose pairs are too many to join one by one.
constexpr int kMaxTilesToJoin = 128;

// Positions in an image's order by group.
struct Group {
  int64_t image;
  int begin;
  int end;
};

// Arrays hold `capacity()` entries for each image. A slot is a place in the spatial order, and a
// position one in the order by group. The sorts leave out a key of 0.
template <class T>
struct SoftState {
  SoftCandidates<T> candidates;
  int warps_per_image;
  uint64_t* keys;                          // By id, and later by slot.
  SortedIds spatial;                       // The id in each slot.
  SortedIds grouped;                       // The slot at each position.
  typename SoftCandidates<T>::Box* boxes;  // These two by slot, and later by position.
  Proxy* proxies;
  Bounds* tiles;  // Of each kWarpSize slots.
  int* parents;
  int* is_crowded;  // For each image. Its groups are then its labels.
  Group* groups;
  unsigned long long* group_count;
  int* ids;  // These two by position.
  T* scores;
  uint64_t* final_keys;  // These two by id.
  T* final_scores;

  __device__ int capacity() const { return spatial.capacity; }

  __device__ Bounds* tiles_of(int64_t image) const {
    return tiles + image * ceil_div(capacity(), kWarpSize);
  }

  __device__ void record_pick(int64_t start, int id, T score) const {
    final_keys[start + id] = uint64_t{score_key(score)} + 1;
    final_scores[start + id] = score;
  }
};

__device__ __forceinline__ Bounds warp_bounds(Bounds bounds) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    bounds.include(shuffle(bounds, lane_index() ^ step));
  }
  return bounds;
}

template <class T>
struct StartBox : SoftState<T> {
  __device__ void operator()(int64_t item) const {
    const int64_t image = item / this->capacity();
    const int id = static_cast<int>(item - image * this->capacity());
    if (item == 0) *this->group_count = 0;
    if (id == 0) this->is_crowded[image] = 0;
    this->final_keys[item] = 0;
    const auto& all = this->candidates;
    uint64_t key = 0;
    if (!all.is_gone(all.first_score(image, id))) {
      const auto proxy_at = [&](int other) { return all.proxy(all.at(image, other)); };
      const int last = this->capacity() - 1;
      const Origin origin = origin_among(proxy_at(0), proxy_at(last / 2), proxy_at(last));
      key = spatial_key(proxy_at(id), origin) + 1;
    }
    this->keys[item] = key;
  }
};

template <class T>
struct FillTiles : SoftState<T> {
  __device__ void operator()(int64_t warp) const {
    const int64_t image = warp / this->warps_per_image;
    const int64_t start = image * this->capacity();
    const int count = this->spatial.counts[image];
    for (int tile = warp % this->warps_per_image; tile * kWarpSize < count;
         tile += this->warps_per_image) {
      Proxy proxy = Proxy::inactive();
      if (const int slot = tile * kWarpSize + lane_index(); slot < count) {
        const auto box = this->candidates.at(image, this->spatial.ids[start + slot]);
        proxy = this->candidates.proxy(box);
        this->boxes[start + slot] = box;
        this->proxies[start + slot] = proxy;
        this->parents[start + slot] = slot;
      }
      const Bounds bounds = warp_bounds(Bounds::of(proxy));
      if (lane_index() == 0) this->tiles_of(image)[tile] = bounds;
    }
  }
};

// A parent is an earlier slot. Threads may shorten paths at once, since any ancestor will do.
__device__ __forceinline__ int root_of(volatile int* parents, int slot) {
  for (int parent = parents[slot]; parent != slot;) {
    const int grandparent = parents[parent];
    if (grandparent != parent) parents[slot] = grandparent;
    slot = parent;
    parent = grandparent;
  }
  return slot;
}

__device__ __forceinline__ void join(int* parents, int a, int b) {
  while (a != b) {
    const int later = max(a, b);
    b = min(a, b);
    const int parent = atomicCAS(parents + later, later, b);
    if (parent == later) return;
    a = root_of(parents, parent);
  }
}

// A warp joins a box to the earlier ones that it interacts with.
template <class T>
struct JoinBoxes : SoftState<T> {
  __device__ void operator()(int64_t warp) const {
    const int64_t image = warp / this->warps_per_image;
    volatile int& is_crowded = this->is_crowded[image];
    const int count = this->spatial.counts[image];
    for (int slot = warp % this->warps_per_image; slot < count; slot += this->warps_per_image) {
      if (ballot(is_crowded != 0) != 0) return;
      if (!join_earlier(image, slot)) is_crowded = 1;
    }
  }

  // Gives up in a crowd.
  __device__ bool join_earlier(int64_t image, int slot) const {
    const int64_t start = image * this->capacity();
    int* const parents = this->parents + start;
    const auto box = this->boxes[start + slot];
    const Proxy query = this->candidates.as_query(this->proxies[start + slot]);
    int root = slot;
    int near_tiles = 0;
    for (int first = 0; first * kWarpSize < slot; first += kWarpSize) {
      const int tile = first + lane_index();
      unsigned near =
          ballot(tile * kWarpSize < slot && may_suppress(this->tiles_of(image)[tile], query));
      if ((near_tiles += __popc(near)) > kMaxTilesToJoin) return false;
      while (near != 0) {
        const int other = (first + take_bit(near)) * kWarpSize + lane_index();
        const bool is_linked =
            other < slot && this->candidates.interact(box, this->boxes[start + other]);
        if (ballot(is_linked) == 0) continue;
        const int own = root_of(parents, root);
        const int found = is_linked ? root_of(parents, other) : own;
        root = static_cast<int>(warp_min(min(own, found)));
        if (is_linked) join(parents, found, root);
        if (lane_index() == 0) join(parents, own, root);
      }
    }
    return true;
  }
};

template <class T>
struct NameGroup : SoftState<T> {
  __device__ void operator()(int64_t item) const {
    const int64_t image = item / this->capacity();
    const int64_t start = image * this->capacity();
    const auto slot = static_cast<int>(item - start);
    this->keys[item] = slot >= this->spatial.counts[image] ? 0
                       : this->is_crowded[image] != 0
                           ? uint64_t{1} + this->proxies[item].label
                           : uint64_t{1} + root_of(this->parents + start, slot);
  }
};

// Gathers a position's box. The last of a group also lists it, or if it is alone, is its one pick.
template <class T>
struct ListGroups : SoftState<T> {
  __device__ void operator()(int64_t item) const {
    const int64_t image = item / this->capacity();
    const int64_t start = image * this->capacity();
    const auto position = static_cast<int>(item - start);
    const int count = this->grouped.counts[image];
    if (position >= count) return;
    const int id = this->spatial.ids[start + this->grouped.ids[item]];
    const auto box = this->candidates.at(image, id);
    const T score = this->candidates.first_score(image, id);
    this->boxes[item] = box;
    this->proxies[item] = this->candidates.proxy(box);
    this->ids[item] = id;
    this->scores[item] = score;

    const auto key_at = [&](int other) {
      return this->keys[start + this->grouped.ids[start + other]];
    };
    const uint64_t key = key_at(position);
    if (position + 1 < count && key_at(position + 1) == key) return;
    if (position == 0 || key_at(position - 1) != key) return this->record_pick(start, id, score);
    int begin = 0;
    for (int known = position - 1; begin < known;) {
      const int middle = (begin + known) / 2;
      if (key_at(middle) == key) {
        known = middle;
      } else {
        begin = middle + 1;
      }
    }
    this->groups[atomicAdd(this->group_count, 1)] = {image, begin, position + 1};
  }
};

// The box with the best score in some range.
template <class T>
struct Leader {
  BitsOf<T> key;
  unsigned id;
  int position;

  __device__ static Leader none() { return {~BitsOf<T>{0}, ~0U, -1}; }

  __device__ void include(const Leader& other) {
    if (other.key < key || (other.key == key && other.id < id)) *this = other;
  }

  __device__ Leader best_in_warp() const {
    Leader best{};
    bool is_level = true;
#pragma unroll
    for (int shift = 8 * sizeof(key) - 32; shift >= 0; shift -= 32) {
      const auto word = static_cast<unsigned>(key >> shift);
      const unsigned least = warp_min(is_level ? word : ~0U);
      is_level &= word == least;
      best.key |= BitsOf<T>{least} << shift;
    }
    best.id = warp_min(is_level ? id : ~0U);
    best.position = static_cast<int>(warp_min(is_level && id == best.id ? position : -1));
    return best;
  }
};

template <class T>
struct PickParams : SoftState<T> {
  int limit;
};

// A group has at most one tile for each thread, which keeps its bounds and its leader in registers.
// The thread's warp does the work on the tile, so no other warp touches its scores.
template <class T>
__device__ void pick_group(const PickParams<T>& params, const Group& group) {
  // Two sets, used in turn, need only one barrier a pick.
  __shared__ Leader<T> leaders[2][kPickWarps];
  const SoftCandidates<T>& all = params.candidates;
  const int64_t start = group.image * params.capacity();
  const auto* const boxes = params.boxes + start + group.begin;
  const Proxy* const proxies = params.proxies + start + group.begin;
  const int* const ids = params.ids + start + group.begin;
  T* const scores = params.scores + start + group.begin;
  const int size = group.end - group.begin;
  const int tile_size = round_up(ceil_div(size, kPickThreads), kWarpSize);
  const int warp = uniform_warp_index();
  // Neighbouring tiles go to different warps, since a pick often lowers several.
  const auto tile_of = [&](int lane) {
    const int begin = (lane * kPickWarps + warp) * tile_size;
    return Span{begin, min(begin + tile_size, size)};
  };
  const Span own_tile = tile_of(lane_index());

  Bounds bounds = Bounds::empty();
  Leader<T> leader = Leader<T>::none();
  for (unsigned lanes = ballot(own_tile.begin < size); lanes != 0;) {
    const int owner = take_bit(lanes);
    const Span tile = tile_of(owner);
    Bounds part = Bounds::empty();
    Leader<T> best = Leader<T>::none();
#pragma unroll 1
    for (int i = tile.begin + lane_index(); i < tile.end; i += kWarpSize) {
      part.include(Bounds::of(proxies[i]));
      best.include({score_key(scores[i]), static_cast<unsigned>(ids[i]), i});
    }
    part = warp_bounds(part);
    best = best.best_in_warp();
    if (lane_index() == owner) {
      bounds = part;
      leader = best;
    }
  }

  Leader<T> warp_leader = leader.best_in_warp();
  for (int picks = 0; picks < params.limit; ++picks) {
    if (lane_index() == 0) leaders[picks % 2][warp] = warp_leader;
    __syncthreads();
    const Leader<T> pick = leaders[picks % 2][lane_index() % kPickWarps].best_in_warp();
    if (pick.position < 0) break;
    const auto picked_box = boxes[pick.position];
    const bool is_near = may_suppress(bounds, all.as_query(proxies[pick.position]));
    unsigned lanes = ballot((is_near & (leader.position >= 0)) | (leader.id == pick.id));
    if (lanes == 0) continue;
    while (lanes != 0) {
      const int owner = take_bit(lanes);
      const Span tile = tile_of(owner);
      Leader<T> best = Leader<T>::none();
#pragma unroll 1
      for (int i = tile.begin + lane_index(); i < tile.end; i += kWarpSize) {
        const auto box = boxes[i];
        const int id = ids[i];
        T score = scores[i];
        // Also for a box that is gone: a branch on the score would hold up the other loads.
        const T lowered = all.decayed(picked_box, box, score);
        if (i == pick.position) params.record_pick(start, id, score);
        scores[i] = score = i == pick.position || all.is_gone(score) ? all.kGone : lowered;
        if (!all.is_gone(score)) best.include({score_key(score), static_cast<unsigned>(id), i});
      }
      best = best.best_in_warp();
      if (lane_index() == owner) leader = best;
    }
    warp_leader = leader.best_in_warp();
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kPickThreads) pick_kernel(const PickParams<T> params) {
  for (uint64_t i = blockIdx.x; i < *params.group_count; i += gridDim.x) {
    pick_group(params, Group(params.groups[i]));
  }
}

struct WritePick {
  SortedIds picks;
  PaddedResults results;

  __device__ void operator()(int64_t row) const {
    const int64_t image = row / results.max_output;
    const auto position = static_cast<int>(row - image * results.max_output);
    const int count = min(picks.counts[image], results.max_output);
    if (position == 0) results.counts[image] = count;
    results.write(image, position,
                  position < count ? picks.ids[image * picks.capacity + position] : -1);
  }
};

template <class T>
void soft_suppress(const Gpu& gpu, const SoftNmsParams& params, const PaddedResults& results) {
  const int64_t images = params.layout.images;
  const int capacity = params.layout.candidates();
  const int64_t total = images * capacity;
  // Enough to fill the GPU a few times. How many boxes are live is not known here.
  const int64_t warps = ceil_div(int64_t{gpu.multiprocessors} * 256, images);
  const auto warps_per_image = static_cast<int>(min<int64_t>(warps, capacity));
  with_workspace([&](Workspace& memory) {
    const auto order = [&] {
      return SortedIds{memory.take<int>(total), memory.take<int>(images), capacity};
    };
    const SoftState<T> state{.candidates = SoftCandidates<T>(params),
                             .warps_per_image = warps_per_image,
                             .keys = memory.take<uint64_t>(total),
                             .spatial = order(),
                             .grouped = order(),
                             .boxes = memory.take<typename SoftCandidates<T>::Box>(total),
                             .proxies = memory.take<Proxy>(total),
                             .tiles = memory.take<Bounds>(images * ceil_div(capacity, kWarpSize)),
                             .parents = memory.take<int>(total),
                             .is_crowded = memory.take<int>(images),
                             .groups = memory.take<Group>(total / 2),
                             .group_count = memory.take<unsigned long long>(1),
                             .ids = memory.take<int>(total),
                             .scores = memory.take<T>(total),
                             .final_keys = memory.take<uint64_t>(total),
                             .final_scores = static_cast<T*>(params.final_scores)};
    if (memory.is_sizing()) return;

    for_each_item(gpu, total, StartBox<T>{state});
    merge_sort_keys(gpu, state.keys, state.spatial, images);
    for_each_item_by_warp(gpu, images * warps_per_image, FillTiles<T>{state});
    for_each_item_by_warp(gpu, images * warps_per_image, JoinBoxes<T>{state});
    for_each_item(gpu, total, NameGroup<T>{state});
    merge_sort_keys(gpu, state.keys, state.grouped, images);
    for_each_item(gpu, total, ListGroups<T>{state});
    const auto blocks = static_cast<int>(min<int64_t>(total / 2 + 1, 8 * gpu.multiprocessors));
    launch(pick_kernel<T>, gpu, blocks, kPickThreads, 0, PickParams<T>{state, results.max_output});
    merge_sort_keys(gpu, state.final_keys, state.spatial, images);
    for_each_item(gpu, images * results.max_output, WritePick{state.spatial, results});
  });
}

}  // namespace
}  // namespace cuda

void soft_suppress(const Gpu& gpu, const SoftNmsParams& params, const PaddedResults& results) {
  dispatch_float(params.boxes.element_bytes,
                 [&]<class T>(T) { cuda::soft_suppress<T>(gpu, params, results); });
}

}  // namespace sceneops::nms_ops
