#include "runner/arguments.h"

#include <ATen/core/jit_type.h>

#include "serving/error.h"

namespace sceneops::runner {
namespace {

using c10::IValue;
using c10::TypeKind;
using c10::TypePtr;
using serving::describe_tensor;
using serving::fail;
using serving::NamedTensor;
using serving::with_context;

TypePtr without_optional(const TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

// A number may widen (bool, int, float, complex) but never narrows, which would hide a mistake.
IValue bind_scalar(const TypePtr& type, const at::Tensor& array) {
  const auto number = [&](c10::ScalarType widest) {
    if (array.dim() != 0) {
      fail("expected a 0-d array for ", type->annotation_str(), ", got ", describe_tensor(array));
    }
    if (!c10::canCast(array.scalar_type(), widest)) {
      fail("expected ", type->annotation_str(), ", got ", describe_tensor(array));
    }
    return array.item();
  };
  switch (type->kind()) {
    case TypeKind::BoolType:
      return number(at::kBool).toBool();
    case TypeKind::IntType:
      return number(at::kLong).toLong();
    case TypeKind::FloatType:
      return number(at::kDouble).toDouble();
    case TypeKind::ComplexType:
      return number(at::kComplexDouble).toComplexDouble();
    case TypeKind::NumberType:
      return number(at::kComplexDouble);
    default:
      fail("a .npy file cannot supply ", type->annotation_str());
  }
}

bool is_sequence(const TypePtr& type) {
  return type->kind() == TypeKind::ListType || type->kind() == TypeKind::TupleType;
}

// Builds a list or tuple of `size` items, each `bind_item(its type, its index)`.
template <typename BindItem>
IValue bind_sequence(const TypePtr& type, size_t size, const BindItem& bind_item) {
  if (const auto list_type = type->cast<c10::ListType>()) {
    c10::impl::GenericList list(list_type->getElementType());
    for (size_t i = 0; i < size; ++i) {
      list.push_back(bind_item(without_optional(list_type->getElementType()), i));
    }
    return list;
  }
  const auto item_types = type->containedTypes();
  if (item_types.size() != size) {
    fail("expected ", item_types.size(), " items for ", type->annotation_str(), ", got ", size);
  }
  std::vector<IValue> items;
  items.reserve(size);
  for (size_t i = 0; i < size; ++i) {
    items.push_back(bind_item(without_optional(item_types[i]), i));
  }
  return c10::ivalue::Tuple::createNamed(std::move(items), type);
}

// One array that stands for a whole list or tuple of numbers, such as an image size.
IValue bind_numbers(const TypePtr& type, const at::Tensor& array) {
  for (const TypePtr& item_type : type->containedTypes()) {
    if (without_optional(item_type)->kind() == TypeKind::TensorType) {
      fail("expected ", type->annotation_str(), "; put --list before its files");
    }
  }
  if (array.dim() != 1) {
    fail("expected a 1-d array for ", type->annotation_str(), ", got ", describe_tensor(array));
  }
  return bind_sequence(type, static_cast<size_t>(array.size(0)),
                       [&](const TypePtr& item_type, size_t i) {
                         return bind_scalar(item_type, array[static_cast<int64_t>(i)]);
                       });
}

IValue bind_array(const TypePtr& type, const NamedTensor& input, c10::Device device) {
  return with_context(input.name, [&]() -> IValue {
    const at::Tensor& array = input.tensor;
    if (c10::TensorType::get()->isSubtypeOf(*type)) {
      return array.to(device, array.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    }
    return is_sequence(type) ? bind_numbers(type, array) : bind_scalar(type, array);
  });
}

IValue bind_input(const TypePtr& type, const Input& input, c10::Device device) {
  if (!input.is_list) {
    return bind_array(type, input.arrays.front(), device);
  }
  if (!is_sequence(type)) {
    fail("expected ", type->annotation_str(), ", got a --list");
  }
  return bind_sequence(type, input.arrays.size(), [&](const TypePtr& item_type, size_t i) {
    return bind_array(item_type, input.arrays[i], device);
  });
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

}  // namespace

std::vector<IValue> bind_arguments(const serving::Model& model, std::span<const Input> inputs) {
  const c10::Device device = model.options().device;
  if (const c10::FunctionSchema* schema = model.schema()) {
    return bind_arguments(*schema, inputs, device);
  }
  // A package takes one flat list of tensors.
  std::vector<NamedTensor> arrays;
  for (const Input& input : inputs) {
    arrays.insert(arrays.end(), input.arrays.begin(), input.arrays.end());
  }
  if (const serving::Signature* signature = model.signature()) {
    serving::check_signature(*signature, arrays);
  }
  std::vector<IValue> arguments;
  arguments.reserve(arrays.size());
  for (const NamedTensor& array : arrays) {
    arguments.push_back(bind_array(c10::TensorType::get(), array, device));
  }
  return arguments;
}

std::vector<IValue> bind_arguments(const c10::FunctionSchema& schema, std::span<const Input> inputs,
                                   c10::Device device) {
  const std::vector<c10::Argument>& parameters = schema.arguments();
  if (inputs.size() > parameters.size()) {
    fail("too many inputs (", inputs.size(), ") for ", describe_method(schema));
  }
  std::vector<IValue> arguments;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const c10::Argument& parameter = parameters[i];
    if (i < inputs.size()) {
      arguments.push_back(with_context(c10::str("argument '", parameter.name(), "'"), [&] {
        return bind_input(without_optional(parameter.type()), inputs[i], device);
      }));
    } else if (const auto& default_value = parameter.default_value()) {
      arguments.push_back(*default_value);
    } else {
      fail("no input for argument '", parameter.name(), "' of ", describe_method(schema));
    }
  }
  return arguments;
}

}  // namespace sceneops::runner
