#include "ops/nms/kernels.h"

#include <algorithm>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/sweep.h"
#include "ops/nms/cpu/tree_nms.h"

namespace sceneops::nms_ops {
namespace cpu {
namespace {

template <class T>
std::vector<Keyed> candidates_above(const T* scores, int count, T threshold) {
  // Most scores fail, and the compiler can vectorise the test of a whole block.
  constexpr int kBlock = 16;
  std::vector<Keyed> items;
  for (int first = 0; first < count; first += kBlock) {
    if (first + kBlock <= count) {
      int passing = 0;
#pragma omp simd reduction(+ : passing)
      for (int i = 0; i < kBlock; ++i) passing += scores[first + i] > threshold ? 1 : 0;
      if (passing == 0) continue;
    }
    for (int id = first; id < lesser(first + kBlock, count); ++id) {
      if (scores[id] > threshold) items.push_back({score_key(scores[id]), id});
    }
  }
  return items;
}

std::vector<Keyed> keyed_candidates(const Problem& problem, int64_t image) {
  return with_real(problem.scores.element_bytes, [&]<class T>(T) {
    const int count = problem.layout.candidates();
    const T* scores = problem.scores.as<T>() + image * count;
    if (problem.score_threshold) {
      return candidates_above(scores, count, static_cast<T>(*problem.score_threshold));
    }
    std::vector<Keyed> items(count);
    for (int id = 0; id < count; ++id) items[id] = {score_key(scores[id]), id};
    return items;
  });
}

int suppress_image(const Problem& problem, int64_t image, int limit, int64_t* kept_ids) {
  LazyOrder order(keyed_candidates(problem, image), limit);
  return with_candidates(problem, [&](const auto& candidates) {
    if (const auto kept = sweep(candidates, image, order, limit, kept_ids)) return *kept;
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
  with_real(problem.boxes1.element_bytes, [&]<class T>(T) {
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
