#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runner/arguments.h"

namespace sceneops::runner {

/// A tensor that a package takes.
struct TensorParameter {
  std::string name;
  std::vector<std::string> dtypes;
  /// Each a number, or a name that stands for the same size wherever it appears.
  std::vector<std::string> sizes;
};

/// Reads what python/sceneops/export/signature.py writes: "points float32 N0 4;count int64".
/// An image has two dtypes, as in "float32|uint8".
std::vector<TensorParameter> parse_signature(std::string_view text);

/// Throws Error unless `arrays` fit `parameters` in number, dtype and shape.
void check_signature(std::span<const TensorParameter> parameters,
                     std::span<const NamedArray> arrays);

}  // namespace sceneops::runner
