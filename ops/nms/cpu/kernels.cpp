#include "ops/nms/kernels.h"

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/by_label.h"
#include "ops/nms/cpu/order.h"
#include "ops/nms/cpu/sweep.h"
#include "ops/nms/cpu/tree_nms.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

int suppress_image(const Problem& problem, int64_t image, int limit, int64_t* kept_ids) {
  LazyOrder order(problem, image, limit);
  return with_candidates(problem, [&](const auto& candidates) {
    if (problem.labels && order.size() >= LabelGroups::kLeastBoxes) {
      return suppress_by_label(candidates, order.all(), kept_ids);
    }
    if (const auto kept = Sweep(candidates, image).run(order, limit, kept_ids)) return *kept;
    return TreeNms(candidates, image, order.all()).run(limit, kept_ids);
  });
}

template <class Box>
void aligned_ious(const typename Box::Value* rows1, const typename Box::Value* rows2, int64_t count,
                  typename Box::Value* ious) {
  parallel_ranges(count, 256, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t offset = i * Box::kColumns;
      ious[i] = Box::from_row(rows1 + offset).iou(Box::from_row(rows2 + offset));
    }
  });
}

template <class Box>
void all_ious(const typename Box::Value* rows1, const typename Box::Value* rows2,
              const IouProblem& problem, typename Box::Value* ious) {
  std::vector<Box> boxes2(problem.count2);
  HullList hulls(static_cast<int>(problem.count2));
  parallel_ranges(problem.count2, 64, [&](int64_t begin, int64_t end) {
    for (auto column = static_cast<int>(begin); column < end; ++column) {
      boxes2[column] = Box::from_row(rows2 + int64_t{column} * Box::kColumns);
      hulls.set(column, {boxes2[column].outline(), 0, 0, 0, 0});
    }
  });
  parallel_ranges(problem.count1, 64 + 4 * problem.count2, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Box box = Box::from_row(rows1 + row * Box::kColumns);
      auto* row_ious = ious + row * problem.count2;
      std::fill_n(row_ious, problem.count2, 0);
      // With no quota and a later rank, every hull that it touches passes.
      search(hulls.view(), {box.outline(), 0, 0, 1, 0}, [&](int column) {
        row_ious[column] = box.iou(boxes2[column]);
        return false;
      });
    }
  });
}

}  // namespace
}  // namespace cpu

template <>
int64_t CpuKernels::suppress(c10::Device /*device*/, const Problem& problem, int64_t* kept) {
  return cpu::suppress_image(problem, 0, problem.layout.rows, kept);
}

template <>
void CpuKernels::detect(c10::Device /*device*/, const Problem& problem, const DetectionRows& rows) {
  const int64_t cost = int64_t{problem.layout.candidates()} + rows.max_output;
  parallel_ranges(problem.layout.images, 8 * cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      rows.counts[image] = cpu::suppress_image(problem, image, rows.max_output,
                                               rows.indices + image * rows.max_output);
      for (int place = 0; place < rows.max_output; ++place) rows.write(image, place);
    }
  });
}

template <>
void CpuKernels::rotated_ious(c10::Device /*device*/, const IouProblem& problem) {
  dispatch_float(problem.boxes1.element_bytes, [&]<class T>(T) {
    const T* rows1 = problem.boxes1.as<T>();
    const auto* rows2 = static_cast<const T*>(problem.boxes2);
    auto* ious = static_cast<T*>(problem.ious);
    if (problem.is_aligned) {
      cpu::aligned_ious<RotatedBox<T>>(rows1, rows2, problem.count1, ious);
    } else {
      cpu::all_ious<RotatedBox<T>>(rows1, rows2, problem, ious);
    }
  });
}

}  // namespace sceneops::nms_ops
