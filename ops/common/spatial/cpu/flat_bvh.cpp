// Builds a flat BVH on the CPU, from the leaves of the CPU's own.

#include "ops/common/spatial/cpu/point_bvh.h"

namespace sceneops::spatial::cpu {
namespace {

// child(i) gives the i-th of a node's kFanOut children.
template <class T, class Child>
flat::Node<T> parent_of(const Child& child) {
  flat::Node<T> parent = flat::empty_node<T>();
  for (int i = 0; i < flat::kFanOut; ++i) {
    const flat::Node<T> node = child(i);
    parent.box.include(node.box);
    parent.min_index = min(parent.min_index, node.min_index);
  }
  return parent;
}

// Copies the point at `slot` of the sorted cloud, or else padding.
template <class T>
flat::Node<T> copy_point(const Leaf<T>* sorted, int length, int64_t slot, flat::Leaf<T>& leaf) {
  T point[kBvhDims];
  for (int axis = 0; axis < kBvhDims; ++axis) {
    point[axis] =
        slot < length ? sorted[slot / kLeafPoints].coordinates[axis][slot % kLeafPoints] : NAN;
    leaf.coordinates[axis][slot % flat::kFanOut] = point[axis];
  }
  const int index = slot < length
                        ? static_cast<int>(sorted[slot / kLeafPoints].indices[slot % kLeafPoints])
                        : kNoPoint;
  leaf.indices[slot % flat::kFanOut] = index;
  return flat::node_of(point, index);
}

}  // namespace

template <class T>
void build_flat_bvh(const T* points, int length, int dims, const flat::PointBvh<T>& bvh,
                    int64_t cloud) {
  const auto sorted =
      length == 0 ? nullptr : std::make_unique<PointBvh<T>>(points, length, dims, false);
  const Leaf<T>* const source = sorted ? sorted->view().leaves : nullptr;
  flat::Node<T>* nodes = bvh.nodes_of(cloud);
  parallel_ranges(bvh.nodes_at(0), 16 * flat::kFanOut, [&](int64_t begin, int64_t end) {
    for (int64_t leaf = begin; leaf < end; ++leaf) {
      nodes[leaf] = parent_of<T>([&](int i) {
        return copy_point(source, length, leaf * flat::kFanOut + i, bvh.leaves_of(cloud)[leaf]);
      });
    }
  });
  for (int level = 0; level < bvh.top; nodes += bvh.nodes_at(level++)) {
    const int count = bvh.nodes_at(level);
    for (int first = 0; first < count; first += flat::kFanOut) {
      nodes[count + first / flat::kFanOut] = parent_of<T>(
          [&](int i) { return first + i < count ? nodes[first + i] : flat::empty_node<T>(); });
    }
  }
}

template void build_flat_bvh(const float*, int, int, const flat::PointBvh<float>&, int64_t);
template void build_flat_bvh(const double*, int, int, const flat::PointBvh<double>&, int64_t);

}  // namespace sceneops::spatial::cpu
