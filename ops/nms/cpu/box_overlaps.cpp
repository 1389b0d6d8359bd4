// The overlaps of rotated and 3-D boxes. For a whole matrix, the prefilter skips the pairs that do
// not touch.

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/proxy_list.h"
#include "ops/nms/cuboid.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

template <class Of>
SCENEOPS_INLINE typename Of::Box box_at(const Matrix& boxes, int64_t row) {
  return Of::Box::from_row(boxes.row<typename Of::Value>(row));
}

template <class Of>
void aligned_ious(const IouParams& params, typename Of::Value* ious) {
  parallel_ranges(params.boxes1.rows, 256, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      ious[i] = Of::of(box_at<Of>(params.boxes1, i), box_at<Of>(params.boxes2, i));
    }
  });
}

template <class Of>
void all_ious(const IouParams& params, typename Of::Value* ious) {
  const int64_t columns = params.boxes2.rows;
  std::vector<typename Of::Box> boxes2(columns);
  ProxyList proxies(static_cast<int>(columns));
  parallel_ranges(columns, 64, [&](int64_t begin, int64_t end) {
    for (auto column = static_cast<int>(begin); column < end; ++column) {
      boxes2[column] = box_at<Of>(params.boxes2, column);
      proxies.set(column, {boxes2[column].aabb(), 0, 0, 0, 0});
    }
  });
  parallel_ranges(params.boxes1.rows, 64 + 4 * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const typename Of::Box box = box_at<Of>(params.boxes1, row);
      auto* row_ious = ious + row * columns;
      std::fill_n(row_ious, columns, 0);
      // With no min_overlap and a later rank, every box that it touches passes.
      search(proxies.view(), {box.aabb(), 0, 0, 1, 0}, [&](int column) {
        row_ious[column] = Of::of(box, boxes2[column]);
        return false;
      });
    }
  });
}

}  // namespace
}  // namespace cpu

void rotated_ious(Cpu /*cpu*/, const IouParams& params) {
  dispatch_measure(params, [&]<class Of>(Of) {
    auto* ious = static_cast<typename Of::Value*>(params.ious);
    return params.is_aligned ? cpu::aligned_ious<Of>(params, ious)
                             : cpu::all_ious<Of>(params, ious);
  });
}

}  // namespace sceneops::nms_ops
