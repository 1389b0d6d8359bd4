// Searches for one query at a time, with the targets or the children of a node in the SIMD lanes.

#include "ops/chamfer/cpu/lanes.h"
#include "ops/chamfer/cpu/searches.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// A goal orders the neighbours, and may bound their distance.

struct NearestGoal {
  template <class T>
  static bool precedes(Neighbour<T> a, Neighbour<T> b) {
    return a < b;
  }

  // The largest key that may still precede `worst`.
  template <class T>
  static Key<T> reach(Neighbour<T> worst) {
    return worst.key;
  }

  static bool holds(int64_t /*key*/) { return true; }
};

struct BallGoal : Ball {
  template <class T>
  static bool precedes(Neighbour<T> a, Neighbour<T> b) {
    return a.index < b.index;
  }

  template <class T>
  Key<T> reach(Neighbour<T> /*worst*/) const {
    return static_cast<Key<T>>(outer - 1);
  }
};

template <class T, int kNorm, class Goal>
class Prober {
 public:
  Prober(const Probe<T>& probe, Goal goal) : probe_(probe), goal_(goal), heap_(probe.found) {
    for (const T coordinate : probe.point) {
      if (coordinate != coordinate) least_key_ = kNanKey<T>;
    }
  }

  int run() {
    visit(probe_.bvh.top, probe_.bvh.nodes_of(probe_.cloud) + probe_.bvh.top_offset, 0);
    for (int last = size_ - 1; last > 0; --last) {
      const Neighbour<T> moved = heap_[last];
      heap_[last] = heap_[0];
      sift_down(moved, last);
    }
    return size_;
  }

 private:
  static constexpr int kWidth = flat::kFanOut;

  // Replaces the top of a heap of `size` entries.
  void sift_down(Neighbour<T> entry, int size) {
    int64_t hole = 0;
    for (int64_t child = 1; child < size; hole = child, child = 2 * child + 1) {
      if (child + 1 < size && Goal::precedes(heap_[child], heap_[child + 1])) ++child;
      if (!Goal::precedes(entry, heap_[child])) break;
      heap_[hole] = heap_[child];
    }
    heap_[hole] = entry;
  }

  void keep(Neighbour<T> entry) {
    if (size_ == probe_.k) {
      sift_down(entry, size_);
    } else {
      int hole = size_++;
      for (; hole > 0 && Goal::precedes(heap_[(hole - 1) / 2], entry); hole = (hole - 1) / 2) {
        heap_[hole] = heap_[(hole - 1) / 2];
      }
      heap_[hole] = entry;
    }
    if (size_ == probe_.k) worst_ = heap_[0];
  }

  unsigned within_reach(const Key<T> (&keys)[kWidth]) const {
    unsigned lanes = 0;
    for (int first = 0; first < kWidth; first += kLanes<T>) {
      lanes |= lanes_where(load(keys + first) <= goal_.reach(worst_)) << first;
    }
    return lanes;
  }

  void test_leaf(const flat::Leaf<T>& leaf) {
    Key<T> keys[kWidth];
    for (int first = 0; first < kWidth; first += kLanes<T>) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kBvhDims; ++axis) {
        sums = add_axes<kNorm, T>(sums, probe_.point[axis] - load(leaf.coordinates[axis] + first));
      }
      store(keys + first, keys_of<T>(sums));
    }
    for (unsigned lanes = within_reach(keys); lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      const Neighbour<T> entry{keys[lane], leaf.indices[lane]};
      if (Goal::precedes(entry, worst_) && is_inside(entry.index, probe_.bvh.size) &&
          goal_.holds(entry.key)) {
        keep(entry);
      }
    }
  }

  // Lower bounds on the distances to `count` nodes.
  void bound(const flat::Node<T>* nodes, int count, Key<T> (&keys)[kWidth]) const {
    T gaps[kBvhDims][kWidth] = {};
    for (int child = 0; child < count; ++child) {
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kBvhDims; ++axis) {
        const T own = probe_.point[axis];
        gaps[axis][child] =
            vmax(own - nodes[child].box.high[axis], vmax(nodes[child].box.low[axis] - own, T{0}));
      }
    }
    for (int first = 0; first < kWidth; first += kLanes<T>) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (const auto& along : gaps) sums = add_axes<kNorm, T>(sums, load(along + first));
      store(keys + first, vmax(keys_of<T>(sums), Keys<T>{} + least_key_));
    }
  }

  // Visits the children of `parent` among a level's `nodes`, the most promising first.
  void visit(int level, const flat::Node<T>* nodes, int parent) {
    const flat::PointBvh<T>& bvh = probe_.bvh;
    const int first = parent * kWidth;
    const int count = min(bvh.nodes_at(level) - first, kWidth);
    Key<T> keys[kWidth];
    bound(nodes + first, count, keys);
    for (unsigned pending = ~0U >> (kWidth - count); (pending &= within_reach(keys)) != 0;) {
      Neighbour<T> best = worst_;
      int chosen = -1;
      for (unsigned lanes = pending; lanes != 0; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        const Neighbour<T> own{keys[lane], nodes[first + lane].min_index};
        if (own.index != kNoPoint && Goal::precedes(own, best)) {
          best = own;
          chosen = lane;
        }
      }
      if (chosen < 0) return;
      pending ^= 1U << chosen;
      if (level == 0) {
        test_leaf(bvh.leaves_of(probe_.cloud)[first + chosen]);
      } else {
        visit(level - 1, nodes - bvh.nodes_at(level - 1), first + chosen);
      }
    }
  }

  const Probe<T>& probe_;
  Goal goal_;
  Neighbour<T>* heap_;  // With the worst on top.
  int size_ = 0;
  Neighbour<T> worst_ = Neighbour<T>::none();
  Key<T> least_key_ = 0;
};

}  // namespace

template <SimdLevel kLevel, class T>
int probe_nearest(const Probe<T>& probe, int norm) {
  return norm == 2 ? Prober<T, 2, NearestGoal>(probe, {}).run()
                   : Prober<T, 1, NearestGoal>(probe, {}).run();
}

template <SimdLevel kLevel, class T>
int probe_ball(const Probe<T>& probe, Ball ball) {
  return Prober<T, 2, BallGoal>(probe, {ball}).run();
}

template <SimdLevel kLevel, class T>
int scan_ball(const BlockedCloud<T>& targets, const T* query, int k, Ball ball,
              Neighbour<T>* found) {
  constexpr int kVectors = kBlockPoints / kLanes<T>;
  const T* coordinates = targets.coordinates;
  int count = 0;
  for (int first = 0; first < targets.length; first += kBlockPoints) {
    Vector<T> sums[kVectors] = {};
    for (int64_t axis = 0; axis < targets.dims; ++axis, coordinates += kBlockPoints) {
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = add_axes<2, T>(sums[i], query[axis] - load(coordinates + i * kLanes<T>));
      }
    }
    unsigned lanes = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      lanes |= lanes_where(sums[i] < from_bits<T>(ball.outer)) << i * kLanes<T>;
    }
    if (lanes == 0) continue;
    Key<T> keys[kBlockPoints];
    __builtin_memcpy(keys, sums, sizeof(keys));
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      if (!ball.holds(keys[lane])) continue;
      found[count++] = {keys[lane], first + lane};
      if (count == k) return k;
    }
  }
  return count;
}

template int probe_nearest<simd::kLevel>(const Probe<float>&, int);
template int probe_nearest<simd::kLevel>(const Probe<double>&, int);
template int probe_ball<simd::kLevel>(const Probe<float>&, Ball);
template int probe_ball<simd::kLevel>(const Probe<double>&, Ball);
template int scan_ball<simd::kLevel>(const BlockedCloud<float>&, const float*, int, Ball,
                                     Neighbour<float>*);
template int scan_ball<simd::kLevel>(const BlockedCloud<double>&, const double*, int, Ball,
                                     Neighbour<double>*);

}  // namespace sceneops::chamfer_ops::cpu
