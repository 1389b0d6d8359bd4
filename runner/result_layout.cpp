#include "runner/result_layout.h"

#include <ATen/core/jit_type.h>

#include <charconv>

#include "runner/json.h"

namespace sceneops::runner {
namespace {

c10::IValue to_key(const Json& key) {
  int64_t number = 0;
  const char* const end = key.text.data() + key.text.size();
  const bool is_integer =
      !key.is_string && std::from_chars(key.text.data(), end, number).ptr == end;
  return is_integer ? c10::IValue(number) : c10::IValue(key.text);
}

ResultLayout to_layout(const Json& node) {
  ResultLayout layout;
  const Json& type = node.at("type");
  layout.is_leaf = !type.is_string;
  for (const Json& child : node.at("children_spec").items) {
    layout.children.push_back(to_layout(child));
  }
  if (type.text == "builtins.dict" || type.text == "collections.OrderedDict") {
    const Json keys = parse_json(node.at("context").text);
    for (const Json& key : keys.items) {
      layout.keys.push_back(to_key(key));
    }
  }
  return layout;
}

size_t count_leaves(const ResultLayout& layout) {
  size_t count = layout.is_leaf ? 1 : 0;
  for (const ResultLayout& child : layout.children) {
    count += count_leaves(child);
  }
  return count;
}

c10::IValue take_nested(const ResultLayout& layout, std::span<const at::Tensor>& rest) {
  if (layout.is_leaf) {
    const at::Tensor& tensor = rest.front();
    rest = rest.subspan(1);
    return tensor;
  }
  std::vector<c10::IValue> items;
  items.reserve(layout.children.size());
  for (const ResultLayout& child : layout.children) {
    items.push_back(take_nested(child, rest));
  }
  c10::impl::GenericDict dict(c10::AnyType::get(), c10::AnyType::get());
  for (size_t i = 0; i < layout.keys.size(); ++i) {
    dict.insert(layout.keys[i], items.at(i));
  }
  // Keys of other types, such as tuples, all read alike, and so their items go by position.
  return dict.size() == items.size() ? c10::IValue(dict)
                                     : c10::IValue(c10::ivalue::Tuple::create(std::move(items)));
}

}  // namespace

ResultLayout parse_result_layout(std::string_view specification) {
  // The protocol's version comes first.
  return to_layout(parse_json(specification).items.at(1));
}

c10::IValue nest_results(const ResultLayout& layout, std::span<const at::Tensor> tensors) {
  if (count_leaves(layout) != tensors.size()) {
    return c10::ivalue::Tuple::create(std::vector<c10::IValue>(tensors.begin(), tensors.end()));
  }
  return take_nested(layout, tensors);
}

}  // namespace sceneops::runner
