#include "serving/arguments.h"

#include <ATen/core/jit_type.h>

#include <algorithm>

#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

using c10::IValue;
using c10::TypeKind;
using c10::TypePtr;

template <typename... Parts>
[[noreturn]] void refuse(const std::string& name, const Parts&... parts) {
  fail<InputError>("argument '", name, "': ", parts...);
}

[[noreturn]] void refuse_type(const std::string& name, const TypePtr& type, const IValue& value) {
  refuse(name, "expected ", type->annotation_str(), ", got ", describe_value(value));
}

void check_tensor(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) refuse(name, "expected Tensor, got an undefined tensor");
  if (tensor.is_meta()) refuse(name, "expected a tensor with data, got one on the meta device");
  if (tensor.is_nested()) refuse(name, "expected an ordinary tensor, got a nested one");
}

IValue bind_value(const std::string& name, const TypePtr& type, const IValue& value);

// A number may widen (bool, int, float, complex) but never narrows, which would hide a mistake.
IValue bind_number(const std::string& name, const TypePtr& type, const IValue& value,
                   c10::ScalarType widest) {
  if (value.isTensor()) check_tensor(name, value.toTensor());
  if (!value.isScalar() && !(value.isTensor() && value.toTensor().dim() == 0)) {
    refuse_type(name, type, value);
  }
  const at::Scalar number = value.isTensor() ? value.toTensor().item() : value.toScalar();
  const bool overflows = number.type() == at::kUInt64 && widest == at::kLong;
  if (!c10::canCast(number.type(), widest) || overflows) refuse_type(name, type, value);
  switch (type->kind()) {
    case TypeKind::IntType:
      return number.toLong();
    case TypeKind::FloatType:
      return number.toDouble();
    case TypeKind::ComplexType:
      return number.toComplexDouble();
    default:
      return number;
  }
}

bool holds_tensors(const TypePtr& type) {
  return type->kind() == TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), holds_tensors);
}

IValue bind_sequence(const std::string& name, const TypePtr& type, const IValue& value) {
  std::vector<IValue> items;
  if (value.isList() || value.isTuple()) {
    items = items_of(value).vec();
  } else if (value.isTensor() && value.toTensor().dim() == 1 && !holds_tensors(type)) {
    for (const at::Tensor& number : value.toTensor().cpu().unbind()) items.emplace_back(number);
  } else {
    refuse_type(name, type, value);
  }
  const bool is_list = type->kind() == TypeKind::ListType;
  if (!is_list && items.size() != type->containedTypeSize()) refuse_type(name, type, value);
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] =
        bind_value(c10::str(name, "[", i, "]"), type->containedType(is_list ? 0 : i), items[i]);
  }
  if (!is_list) return c10::ivalue::Tuple::createNamed(std::move(items), type);
  c10::impl::GenericList list(type->containedType(0));
  for (IValue& item : items) list.push_back(std::move(item));
  return list;
}

IValue bind_dict(const std::string& name, const TypePtr& type, const IValue& value) {
  if (!value.isGenericDict()) refuse_type(name, type, value);
  c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
  for (const auto& entry : value.toGenericDict()) {
    if (!entry.key().type()->isSubtypeOf(*dict.keyType())) {
      refuse(name, "expected ", type->annotation_str(), ", got the key ",
             describe_value(entry.key()));
    }
    dict.insert(entry.key(),
                bind_value(name + subscript(entry.key()), dict.valueType(), entry.value()));
  }
  return dict;
}

IValue bind_union(const std::string& name, const TypePtr& type, const IValue& value) {
  if (value.isTensor()) check_tensor(name, value.toTensor());
  if (value.type()->isSubtypeOf(*type)) return value;
  for (const TypePtr& choice : type->containedTypes()) {
    try {
      return bind_value(name, choice, value);
    } catch (const InputError&) {
      continue;
    }
  }
  refuse_type(name, type, value);
}

IValue bind_value(const std::string& name, const TypePtr& type, const IValue& value) {
  switch (type->kind()) {
    case TypeKind::TensorType:
      if (!value.isTensor()) refuse_type(name, type, value);
      check_tensor(name, value.toTensor());
      return value;
    case TypeKind::OptionalType:
      return value.isNone()
                 ? value
                 : bind_value(name, type->expectRef<c10::OptionalType>().getElementType(), value);
    case TypeKind::UnionType:
      return bind_union(name, type, value);
    case TypeKind::BoolType:
      return bind_number(name, type, value, at::kBool);
    case TypeKind::IntType:
      return bind_number(name, type, value, at::kLong);
    case TypeKind::FloatType:
      return bind_number(name, type, value, at::kDouble);
    case TypeKind::ComplexType:
    case TypeKind::NumberType:
      return bind_number(name, type, value, at::kComplexDouble);
    case TypeKind::ListType:
    case TypeKind::TupleType:
      return bind_sequence(name, type, value);
    case TypeKind::DictType:
      return bind_dict(name, type, value);
    default:
      if (!value.type()->isSubtypeOf(*type)) refuse_type(name, type, value);
      return value;
  }
}

// "forward(x: Tensor, scale: float = ...)"
std::string describe_method(const c10::FunctionSchema& schema) {
  std::vector<std::string> parameters;
  for (const c10::Argument& parameter : schema.arguments()) {
    parameters.push_back(c10::str(parameter.name(), ": ", parameter.type()->annotation_str(),
                                  parameter.default_value() ? " = ..." : ""));
  }
  return c10::str(schema.name(), "(", c10::Join(", ", parameters), ")");
}

// A package's arguments as one list, with each dict's items in the order that it was compiled for.
class Flattener {
 public:
  explicit Flattener(const Nesting& nesting) {
    // The root holds the positional arguments and then a dict of the keyword ones.
    for (const Nesting& arguments : nesting.children) {
      for (const Nesting& argument : arguments.children) collect_dicts(argument);
    }
    if (nesting.children.size() == 2) dicts_.push_back(&nesting.children[1].keys);
  }

  void add(const std::string& name, const IValue& value) {
    if (value.isList() || value.isTuple()) {
      for (const IValue& item : items_of(value)) add(name, item);
    } else if (value.isGenericDict()) {
      add_dict(name, value.toGenericDict());
    } else if (!value.isNone()) {
      leaves.push_back(value);
    }
  }

  std::vector<IValue> leaves;

 private:
  using Keys = std::vector<IValue>;

  void collect_dicts(const Nesting& node) {
    if (!node.keys.empty()) dicts_.push_back(&node.keys);
    for (const Nesting& child : node.children) collect_dicts(child);
  }

  void add_dict(const std::string& name, const c10::impl::GenericDict& dict) {
    if (dict.empty()) return;
    const auto covers = [&](const Keys* keys) {
      const auto is_given = [&](const IValue& key) { return dict.contains(key); };
      return std::cmp_equal(std::ranges::count_if(*keys, is_given), dict.size());
    };
    const auto found = std::ranges::find_if(dicts_, covers);
    if (found == dicts_.end()) {
      const bool takes_one = !dicts_.empty() && !dicts_.front()->empty();
      Keys given;
      for (const auto& entry : dict) given.push_back(entry.key());
      refuse(name, "expected ", takes_one ? "the keys " + c10::Join(", ", *dicts_[0]) : "no dict",
             ", got the keys ", c10::Join(", ", given));
    }
    const Keys& keys = **found;
    dicts_.erase(dicts_.begin(), found + 1);
    for (const IValue& key : keys) {
      if (dict.contains(key)) add(name + subscript(key), dict.at(key));
    }
  }

  std::vector<const Keys*> dicts_;
};

bool is_same_constant(const IValue& given, const IValue& constant) {
  if (given.isScalar() && constant.isScalar()) {
    return given.toScalar().toComplexDouble() == constant.toScalar().toComplexDouble();
  }
  return given.isString() && constant.isString() && given.toStringRef() == constant.toStringRef();
}

std::string list_parameters(std::span<const Parameter> parameters) {
  std::vector<std::string> descriptions;
  for (const Parameter& parameter : parameters) {
    if (parameter.constant) continue;
    const ValueInfo& info = parameter.info;
    descriptions.push_back(info.name + (info.forms.empty() ? "" : ": ") +
                           describe_forms(info.forms));
  }
  return descriptions.empty() ? "none" : c10::Join(", ", descriptions);
}

}  // namespace

Arguments bind_to_schema(const c10::FunctionSchema& schema, std::span<const Parameter> recorded,
                         std::span<const IValue> inputs) {
  const std::vector<c10::Argument>& parameters = schema.arguments();
  if (inputs.size() > parameters.size()) {
    fail<InputError>("too many inputs (", inputs.size(), ") for ", describe_method(schema));
  }
  std::vector<IValue> values;
  std::vector<Layout> layouts;
  KnownSizes known;
  const auto check_leaf = [&](const std::string& name, const IValue& leaf) {
    if (!leaf.isTensor()) return;
    const auto is_named = [&](const Parameter& parameter) { return parameter.info.name == name; };
    const auto found = std::ranges::find_if(recorded, is_named);
    layouts.push_back(found == recorded.end() ? Layout() : match(*found, leaf.toTensor(), known));
  };
  for (size_t i = 0; i < parameters.size(); ++i) {
    const c10::Argument& parameter = parameters[i];
    if (i < inputs.size()) {
      values.push_back(bind_value(parameter.name(), parameter.type(), inputs[i]));
      for_each_leaf(values.back(), parameter.name(), check_leaf);
    } else if (!parameter.default_value()) {
      fail<InputError>("no input for argument '", parameter.name(), "' of ",
                       describe_method(schema));
    }
  }
  return {c10::ivalue::Tuple::create(std::move(values)), std::move(layouts)};
}

Arguments bind_to_package(std::span<const Parameter> parameters, const Nesting& nesting,
                          std::span<const IValue> inputs) {
  Flattener flat(nesting);
  for (size_t i = 0; i < inputs.size(); ++i) flat.add(c10::str("input ", i + 1), inputs[i]);

  std::vector<IValue> values;
  std::vector<Layout> layouts;
  KnownSizes known;
  auto next = flat.leaves.begin();
  for (const Parameter& parameter : parameters) {
    const std::string& name = parameter.info.name;
    const bool has_more = next != flat.leaves.end();
    if (parameter.constant) {
      if (!has_more || next->isTensor() || parameter.constant->isNone()) continue;
      if (!is_same_constant(*next, *parameter.constant)) {
        refuse(name, "the package was compiled for ", describe_value(*parameter.constant), ", got ",
               describe_value(*next));
      }
      ++next;
    } else if (!has_more) {
      fail<InputError>("no input for argument '", name, "' of a package that takes ",
                       list_parameters(parameters));
    } else if (!next->isTensor()) {
      refuse(name, "expected a tensor, got ", describe_value(*next),
             "; leave out any number that was compiled into the package");
    } else {
      check_tensor(name, next->toTensor());
      if (next->toTensor().layout() != c10::kStrided) refuse(name, "expected a dense tensor");
      layouts.push_back(match(parameter, next->toTensor(), known));
      values.push_back(*next++);
    }
  }
  if (next != flat.leaves.end()) {
    fail<InputError>("too many inputs (", flat.leaves.size(), ") for a package that takes ",
                     list_parameters(parameters));
  }
  return {c10::ivalue::Tuple::create(std::move(values)), std::move(layouts)};
}

}  // namespace sceneops::serving
