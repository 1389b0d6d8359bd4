// The repeatable form of a scatter that adds with atomics.

#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

namespace sceneops {

// Whether a GPU must sum this tensor's terms in a fixed order: on request, and always in float64.
inline bool must_add_in_order(const at::Tensor& terms) {
  return terms.is_cuda() &&
         (terms.scalar_type() == at::kDouble || at::globalContext().deterministicAlgorithms());
}

// Returns the (count, C) sums to which row r of the (R, C) `rows`, times weights[r][k], is added at
// targets[r][k], for each k. A target of -1 gets nothing. Each sum is taken in the order of r and
// k. `targets` is int64, and `weights` has the dtype of `rows`, which is float32 or float64.
inline at::Tensor sum_weighted_rows(const at::Tensor& rows, const at::Tensor& targets,
                                    const at::Tensor& weights, int64_t count) {
  // One thread takes each sum, so the terms without a target are spread over spare ones.
  constexpr int64_t kSpareSums = 4096;
  const at::Tensor spare =
      at::arange(targets.numel(), targets.options()).remainder(kSpareSums).add(count);
  const at::Tensor keys = at::where(targets.flatten().lt(0), spare, targets.flatten());
  const auto [sorted, terms] = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const at::Tensor starts =
      at::searchsorted(sorted, at::arange(count + kSpareSums, keys.options()));
  const auto sums = at::embedding_bag(rows, terms.div(targets.size(1), "trunc"), starts,
                                      /*scale_grad_by_freq=*/false, /*mode=*/0, /*sparse=*/false,
                                      weights.flatten().index_select(0, terms));
  return std::get<0>(sums).narrow(0, 0, count);
}

}  // namespace sceneops
