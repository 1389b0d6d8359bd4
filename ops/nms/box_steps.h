// The work of one box or one point, for the operators that need no more than a loop over these.

#pragma once

#include "ops/nms/cuboid.h"

namespace sceneops::nms_ops {

// The gradient of one box, summed over its partners. An intersection grows as fast as the parts of
// the box's edges that lie inside the partner move outward. It is worked out in float64, so that
// the two boxes agree on which of two near edges is the inner one.
template <class T>
struct IntersectionGradient : IntersectionGradientParams {
  using Box = RotatedBox<double>;

  SCENEOPS_INLINE void operator()(int64_t index) const {
    const Box box = box_at(own, index);
    double sums[Box::kColumns] = {};
    const int64_t end = is_aligned ? index + 1 : others.rows;
    for (int64_t other = is_aligned ? index : 0; other < end; ++other) {
      const T factor = static_cast<const T*>(grad)[index * own_stride + other * other_stride];
      if (factor == 0) continue;
      const Box partner = box_at(others, other);
      if (box.intersection(partner) > 0) add_edges(box, partner.in_frame_of(box), factor, sums);
    }
    for (int column = 0; column < Box::kColumns; ++column) {
      static_cast<T*>(grad_own)[index * Box::kColumns + column] = static_cast<T>(sums[column]);
    }
  }

 private:
  SCENEOPS_INLINE static Box box_at(const Matrix& boxes, int64_t index) {
    const T* const row = boxes.row<T>(index);
    const double wide[] = {row[0], row[1], row[2], row[3], row[4]};
    return Box::from_row(wide);
  }

  // The part of an edge that is still inside, by the distance from its middle.
  struct Stretch {
    double from;
    double to;
    double share = 1;

    // Keeps the part where |start + slope * distance| <= limit.
    SCENEOPS_INLINE void clip(double start, double slope, double limit) {
      if (slope == 0) {
        // An edge that both boxes have counts half for each, so that equal boxes stay as they are.
        share *= std::fabs(start) < limit ? 1 : std::fabs(start) == limit ? 0.5 : 0;
        return;
      }
      const double first = (-limit - start) / slope;
      const double second = (limit - start) / slope;
      from = max(from, min(first, second));
      to = min(to, max(first, second));
    }
  };

  // `local` is the partner in the box's own frame.
  SCENEOPS_INLINE static void add_edges(const Box& box, const Box& local, double factor,
                                        double (&sums)[Box::kColumns]) {
    for (int edge = 0; edge < 4; ++edge) {
      const bool is_end = edge % 2 == 0;
      const double sign = edge < 2 ? 1 : -1;
      const double normal_x = is_end ? sign : 0;
      const double normal_y = is_end ? 0 : sign;
      const double half = (is_end ? box.height : box.width) / 2;
      const double x = normal_x * box.width / 2 - local.x;
      const double y = normal_y * box.height / 2 - local.y;
      Stretch inside{-half, half};
      inside.clip(x * local.cos + y * local.sin, normal_x * local.sin - normal_y * local.cos,
                  local.width / 2);
      inside.clip(y * local.cos - x * local.sin, normal_x * local.cos + normal_y * local.sin,
                  local.height / 2);
      if (inside.to <= inside.from) continue;
      const double length = factor * inside.share * (inside.to - inside.from);
      sums[0] += length * (normal_x * box.cos - normal_y * box.sin);
      sums[1] += length * (normal_x * box.sin + normal_y * box.cos);
      sums[is_end ? 2 : 3] += length / 2;
      sums[4] -= length * (inside.from + inside.to) / 2;
    }
  }
};

template <class T>
struct PrepareCuboid {
  Matrix boxes;
  Cuboid<T>* cuboids;

  SCENEOPS_INLINE void operator()(int64_t index) const {
    cuboids[index] = Cuboid<T>::from_row(boxes.row<T>(index));
  }
};

template <class T>
struct LocatePoint : LocateParams {
  const Cuboid<T>* cuboids;

  // Writes the point's first box.
  SCENEOPS_INLINE void operator()(int64_t index) const {
    const T* const point = points.row<T>(index);
    const Cuboid<T>* const own = cuboids + index / cloud_points * cloud_boxes;
    int64_t box = 0;
    while (box < cloud_boxes && !own[box].contains(point[0], point[1], point[2])) ++box;
    static_cast<int64_t*>(result)[index] = box < cloud_boxes ? box : -1;
  }

  // Writes one entry of the mask.
  SCENEOPS_INLINE void operator()(int64_t index, int64_t box) const {
    const T* const point = points.row<T>(index);
    static_cast<bool*>(result)[index * cloud_boxes + box] =
        cuboids[index / cloud_points * cloud_boxes + box].contains(point[0], point[1], point[2]);
  }
};

}  // namespace sceneops::nms_ops
