#include "serving/nesting.h"

#include <ATen/core/jit_type.h>

#include <algorithm>
#include <functional>

#include "serving/json.h"

namespace sceneops::serving {
namespace {

// Returns none if a key is not a string, number or constant; a tuple, for example.
std::vector<c10::IValue> parse_keys(const std::string& text) {
  const Json list = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::vector<c10::IValue> keys;
  if (list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_primitive))) {
    for (const Json& key : list) {
      if (key.is_number_integer()) {
        keys.emplace_back(key.get<int64_t>());
      } else {
        keys.emplace_back(key.is_string() ? key.get<std::string>() : key.dump());
      }
    }
  }
  return keys;
}

Nesting to_nesting(const Json& node) {
  Nesting nesting;
  const Json& type = node.at("type");
  nesting.is_leaf = type.is_null();
  for (const Json& child : node.at("children_spec")) {
    nesting.children.push_back(to_nesting(child));
  }
  if (type == "builtins.dict" || type == "collections.OrderedDict") {
    nesting.keys = parse_keys(node.at("context").get<std::string>());
  }
  return nesting;
}

c10::IValue take_nested(const Nesting& nesting, std::span<const at::Tensor>& rest) {
  if (nesting.is_leaf) {
    const at::Tensor& tensor = rest.front();
    rest = rest.subspan(1);
    return tensor;
  }
  std::vector<c10::IValue> items;
  items.reserve(nesting.children.size());
  for (const Nesting& child : nesting.children) {
    items.push_back(take_nested(child, rest));
  }
  c10::impl::GenericDict dict(c10::AnyType::get(), c10::AnyType::get());
  for (size_t i = 0; i < nesting.keys.size(); ++i) {
    dict.insert(nesting.keys[i], items.at(i));
  }
  // Items without distinct keys go by position.
  return dict.size() == items.size() ? c10::IValue(dict)
                                     : c10::IValue(c10::ivalue::Tuple::create(std::move(items)));
}

}  // namespace

Nesting parse_nesting(std::string_view specification) {
  // The protocol's version comes first.
  return to_nesting(Json::parse(specification).at(1));
}

size_t count_leaves(const Nesting& nesting) {
  size_t count = nesting.is_leaf ? 1 : 0;
  for (const Nesting& child : nesting.children) {
    count += count_leaves(child);
  }
  return count;
}

c10::IValue nest_results(const Nesting& nesting, std::span<const at::Tensor> tensors) {
  if (count_leaves(nesting) != tensors.size()) {
    return c10::ivalue::Tuple::create(std::vector<c10::IValue>(tensors.begin(), tensors.end()));
  }
  return take_nested(nesting, tensors);
}

}  // namespace sceneops::serving
