#include "ops/nms/box_steps.h"

#include <vector>

#include "ops/common/cpu/parallel.h"

namespace sceneops::nms_ops {

void intersection_gradient(Cpu cpu, const IntersectionGradientParams& params) {
  const int64_t cost = 256 * (params.is_aligned ? 1 : params.others.rows);
  dispatch_float(params.own.element_bytes, [&]<class T>(T) {
    for_each_item(cpu, params.own.rows, cost, IntersectionGradient<T>{params});
  });
}

void locate_points(Cpu cpu, const LocateParams& params) {
  dispatch_float(params.boxes.element_bytes, [&]<class T>(T) {
    std::vector<Cuboid<T>> cuboids(params.boxes.rows);
    for_each_item(cpu, params.boxes.rows, 64, PrepareCuboid<T>{params.boxes, cuboids.data()});
    const LocatePoint<T> locate{params, cuboids.data()};
    for_each_item(cpu, params.points.rows, 4 * params.cloud_boxes, [&](int64_t point) {
      if (!params.is_mask) return locate(point);
      const LocatePoint<T> own = locate;  // The compiler then knows that no write changes it.
      for (int64_t box = 0; box < own.cloud_boxes; ++box) own(point, box);
    });
  });
}

}  // namespace sceneops::nms_ops
