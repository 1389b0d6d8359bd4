// What the C++ source inside a package says of it.
//
// A package from torch alone records its inputs nowhere else. It trusts them, and reads past the
// end of a small one, unless the whole process's environment turns its checks on.

#pragma once

#include <string_view>
#include <vector>

#include "ops/common/export.h"
#include "serving/signature.h"

namespace sceneops::serving {

/// The dtype, sizes, memory order and device of each input, from the checks that Inductor wrote.
SCENEOPS_API std::vector<Parameter> read_input_checks(std::string_view source);

/// Whether sceneops compiled its own checks into the package.
bool is_guarded(std::string_view source);

/// Whether a size or a number in the package depends on the data, so that a call waits for the GPU.
SCENEOPS_API bool has_data_dependent_sizes(std::string_view source);

}  // namespace sceneops::serving
