#include "runner/json.h"

#include <algorithm>

#include "runner/error.h"

namespace sceneops::runner {
namespace {

char take_character(std::string_view& rest) {
  if (rest.empty()) {
    fail("JSON ends early");
  }
  const char character = rest.front();
  rest.remove_prefix(1);
  return character;
}

void skip_separators(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(" \n,:"), rest.size()));
}

std::string take_string_content(std::string_view& rest) {
  std::string content;
  for (char next = take_character(rest); next != '"'; next = take_character(rest)) {
    const bool escapes = next == '\\' && (rest.starts_with('"') || rest.starts_with('\\'));
    content += escapes ? take_character(rest) : next;
  }
  return content;
}

Json take_json(std::string_view& rest) {
  Json value;
  const char first = take_character(rest);
  if (first == '"') {
    value.text = take_string_content(rest);
    value.is_string = true;
  } else if (first == '[' || first == '{') {
    skip_separators(rest);
    while (!rest.starts_with(first == '[' ? ']' : '}')) {
      value.items.push_back(take_json(rest));
    }
    rest.remove_prefix(1);
  } else {
    value.text += first;
    while (!rest.empty() && rest.find_first_of(" \n,]}") != 0) {
      value.text += take_character(rest);
    }
  }
  skip_separators(rest);
  return value;
}

}  // namespace

const Json& Json::at(std::string_view key) const {
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].text == key) {
      return items[i + 1];
    }
  }
  fail("JSON lacks the key '", key, "'");
}

Json parse_json(std::string_view text) {
  return take_json(text);
}

}  // namespace sceneops::runner
