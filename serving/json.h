#pragma once

#include <ATen/core/ivalue.h>

#include <nlohmann/json.hpp>
#include <string>

namespace sceneops::serving {

using Json = nlohmann::json;

/// A JSON number, bool, string or null as a value.
inline c10::IValue primitive_value(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  return json.get<std::string>();
}

}  // namespace sceneops::serving
