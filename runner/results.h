#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <string>
#include <vector>

namespace sceneops::runner {

/// One tensor or number out of what a method returned.
struct Result {
  std::string place;  ///< Where it was, in Python's notation: "result[1]['boxes']".
  at::Tensor array;   ///< A copy made by to_array.
};

/// The leaves of nested tuples, lists and dicts, depth first and in order. A number becomes a 0-d
/// array, and None is left out. Throws Error for a leaf that no array can hold.
std::vector<Result> flatten_results(const c10::IValue& returned);

/// Throws Error, saying where and how much, unless the results are the same bit for bit.
void require_equal(std::span<const Result> actual, std::span<const Result> expected);

/// A hash of the places, dtypes, shapes and values, for comparing results without keeping them.
size_t hash_results(std::span<const Result> results);

}  // namespace sceneops::runner
