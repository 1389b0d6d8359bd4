// What a file says that its model takes and returns, and the check of a tensor against that.

#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/common/export.h"
#include "sceneops/predictor.h"

namespace sceneops::serving {

/// How a model wants an input tensor laid out.
struct Layout {
  std::vector<int64_t> order;  ///< The axes from the outermost in memory. Empty for contiguous.
  /// How many of those come first in an order that the file does not state, but that is usual.
  size_t guessed_axes = 0;
  bool stays_on_host = false;
  std::optional<int64_t> padding_axis;
};

struct SizeLimits {
  int64_t least = 0;
  int64_t most = INT64_MAX;
};

struct Parameter {
  ValueInfo info;
  Layout layout;
  std::map<int64_t, SizeLimits> limits;  ///< By axis.
  std::optional<c10::IValue> constant;   ///< The value of an argument that was compiled in.
};

struct Signature {
  std::vector<Parameter> inputs;
  std::vector<ValueInfo> outputs;
  std::optional<bool> has_state;
};

/// Reads the JSON that python/sceneops/export/record.py writes.
SCENEOPS_API Signature parse_record(std::string_view text);

/// Reads the inputs as packages of release 0.1.0 record them: "points float32 N0 4;count int64".
SCENEOPS_API Signature parse_inputs_text(std::string_view text);

/// The dtype that Python names so. Throws Error for an unknown name.
c10::ScalarType parse_dtype(std::string_view name);

/// The value that each named size has taken in a call.
using KnownSizes = std::map<std::string, int64_t>;

/// The layout for `tensor`, by the first form that it fits. Throws InputError if it fits none.
SCENEOPS_API Layout match(const Parameter& parameter, const at::Tensor& tensor, KnownSizes& known);

/// "float32 or uint8 (N=2, 3)"
std::string describe_forms(const std::vector<TensorForm>& forms, const KnownSizes& known = {});

}  // namespace sceneops::serving
