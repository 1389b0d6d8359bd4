#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sceneops::runner {

/// As much of JSON as a package's call specification needs. Torch does not ship its own parser.
struct Json {
  /// A string's content, or a number or literal as written. Only \" and \\ are unescaped.
  std::string text;
  bool is_string = false;
  /// An array's items, or an object's keys and values in turn.
  std::vector<Json> items;

  /// An object's value. Throws Error if there is none.
  [[nodiscard]] const Json& at(std::string_view key) const;
};

/// Throws Error if `text` ends early.
Json parse_json(std::string_view text);

}  // namespace sceneops::runner
