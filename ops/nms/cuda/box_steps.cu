#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/box_steps.h"

namespace sceneops::nms_ops {

void intersection_gradient(const Gpu& gpu, const IntersectionGradientParams& params) {
  constexpr int kGradientThreads = 64;  // There are often few boxes.
  dispatch_float(params.own.element_bytes, [&]<class T>(T) {
    for_each_item<kGradientThreads>(gpu, params.own.rows, IntersectionGradient<T>{params});
  });
}

void locate_points(const Gpu& gpu, const LocateParams& params) {
  dispatch_float(params.boxes.element_bytes, [&]<class T>(T) {
    const DeviceBuffer<Cuboid<T>> cuboids(params.boxes.rows);
    for_each_item(gpu, params.boxes.rows, PrepareCuboid<T>{params.boxes, cuboids.get()});
    const LocatePoint<T> locate{params, cuboids.get()};
    if (params.is_mask)
      return for_each_in_rows(gpu, params.points.rows, params.cloud_boxes, locate);
    for_each_item(gpu, params.points.rows, locate);
  });
}

}  // namespace sceneops::nms_ops
