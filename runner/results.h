#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace sceneops::runner {

/// One tensor or number out of what a method returned.
struct Result {
  std::string place;  ///< Where it was, in Python's notation: "result[1]['boxes']".
  at::Tensor array;   ///< A copy made by to_array, so later calls cannot change it.
};

/// The leaves of nested tuples, lists and dicts, depth first and in order. A number becomes a 0-d
/// array, and None is left out. Throws Error for a leaf that no array can hold.
std::vector<Result> flatten_results(const c10::IValue& returned);

}  // namespace sceneops::runner
