// The IoUs of rotated boxes. For a whole matrix, the prefilter skips the pairs that do not touch.

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/proxy_list.h"
#include "ops/nms/kernels.h"
#include "ops/nms/rotated_box.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

template <class T>
SCENEOPS_INLINE RotatedBox<T> box_at(const Matrix& boxes, int64_t row) {
  return RotatedBox<T>::from_row(boxes.row<T>(row));
}

template <class T>
void aligned_ious(const IouParams& params, T* ious) {
  parallel_ranges(params.boxes1.rows, 256, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      ious[i] = box_at<T>(params.boxes1, i).iou(box_at<T>(params.boxes2, i));
    }
  });
}

template <class T>
void all_ious(const IouParams& params, T* ious) {
  const int64_t columns = params.boxes2.rows;
  std::vector<RotatedBox<T>> boxes2(columns);
  ProxyList proxies(static_cast<int>(columns));
  parallel_ranges(columns, 64, [&](int64_t begin, int64_t end) {
    for (auto column = static_cast<int>(begin); column < end; ++column) {
      boxes2[column] = box_at<T>(params.boxes2, column);
      proxies.set(column, {boxes2[column].aabb(), 0, 0, 0, 0});
    }
  });
  parallel_ranges(params.boxes1.rows, 64 + 4 * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const RotatedBox<T> box = box_at<T>(params.boxes1, row);
      auto* row_ious = ious + row * columns;
      std::fill_n(row_ious, columns, 0);
      // With no min_overlap and a later rank, every box that it touches passes.
      search(proxies.view(), {box.aabb(), 0, 0, 1, 0}, [&](int column) {
        row_ious[column] = box.iou(boxes2[column]);
        return false;
      });
    }
  });
}

}  // namespace
}  // namespace cpu

void rotated_ious(Cpu /*cpu*/, const IouParams& params) {
  dispatch_float(params.boxes1.element_bytes, [&]<class T>(T) {
    auto* ious = static_cast<T*>(params.ious);
    return params.is_aligned ? cpu::aligned_ious(params, ious) : cpu::all_ious(params, ious);
  });
}

}  // namespace sceneops::nms_ops
