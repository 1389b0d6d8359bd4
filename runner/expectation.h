#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runner/results.h"

namespace sceneops::runner {

/// Throws Error, saying where and how much, unless the results are the same bit for bit.
void require_equal(std::span<const Result> actual, std::span<const Result> expected);

/// Stands in for results that are too many to keep.
size_t digest_results(std::span<const Result> results);

/// What a model returns to a single thread.
struct Expectation {
  std::vector<Result> first;
  /// For a model with state, the digest of each call's results. Without any, all equal the first.
  std::vector<size_t> digests;

  [[nodiscard]] bool has_state() const { return !digests.empty(); }
  /// Throws Error unless `results` are those of the call with this index.
  void check(std::span<const Result> results, size_t call) const;
};

}  // namespace sceneops::runner
