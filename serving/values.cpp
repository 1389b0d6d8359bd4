#include "serving/values.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/scalar_tensor.h>

#include <array>
#include <charconv>

namespace sceneops::serving {
namespace {

using c10::IValue;

bool is_defined_tensor(const IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

void append_tensors(const IValue& value, std::vector<at::Tensor>& tensors) {
  if (is_defined_tensor(value)) {
    tensors.push_back(value.toTensor());
  } else if (value.isTuple() || value.isList()) {
    for (const IValue& item : items_of(value)) append_tensors(item, tensors);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) append_tensors(entry.value(), tensors);
  }
}

IValue take_tensors(const IValue& value, const at::Tensor*& next) {
  if (is_defined_tensor(value)) return *next++;
  if (value.isTuple()) {
    std::vector<IValue> items;
    for (const IValue& item : items_of(value)) items.push_back(take_tensors(item, next));
    const c10::TupleTypePtr type = value.toTupleRef().type();
    return type->name() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                        : c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue& item : items_of(value)) list.push_back(take_tensors(item, next));
    return list;
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict source = value.toGenericDict();
    c10::impl::GenericDict dict(source.keyType(), source.valueType());
    for (const auto& entry : source) dict.insert(entry.key(), take_tensors(entry.value(), next));
    return dict;
  }
  return value;
}

}  // namespace

c10::ArrayRef<IValue> items_of(const IValue& sequence) {
  return sequence.isTuple() ? sequence.toTupleRef().elements().asArrayRef() : sequence.toListRef();
}

std::string subscript(const IValue& key) {
  return key.isString() ? c10::str("['", key.toStringRef(), "']") : c10::str("[", key, "]");
}

void for_each_leaf(const IValue& value, const std::string& name, const LeafVisitor& visit) {
  if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<IValue> items = items_of(value);
    for (size_t i = 0; i < items.size(); ++i) {
      for_each_leaf(items[i], name + "[" + std::to_string(i) + "]", visit);
    }
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      for_each_leaf(entry.value(), name + subscript(entry.key()), visit);
    }
  } else if (value.isTensor() ? is_defined_tensor(value) : !value.isNone()) {
    visit(name, value);
  }
}

std::vector<at::Tensor> tensors_in(const IValue& value) {
  std::vector<at::Tensor> tensors;
  append_tensors(value, tensors);
  return tensors;
}

IValue replace_tensors(const IValue& value, c10::ArrayRef<at::Tensor> tensors) {
  const at::Tensor* next = tensors.data();
  return take_tensors(value, next);
}

at::Tensor leaf_tensor(const IValue& leaf) {
  if (leaf.isTensor()) return leaf.toTensor();
  return leaf.isScalar() ? at::scalar_tensor(leaf.toScalar(), leaf.toScalar().type())
                         : at::Tensor();
}

std::string dtype_name(c10::ScalarType dtype) {
  return c10::str(c10::getDtypeNames(dtype).first);
}

std::string describe_tensor(const at::Tensor& tensor) {
  return dtype_name(tensor.scalar_type()) + " " + format_shape(tensor.sizes());
}

std::string describe_value(const IValue& value) {
  if (value.isTensor()) {
    return is_defined_tensor(value) ? describe_tensor(value.toTensor()) : "an undefined tensor";
  }
  if (value.isTuple() || value.isList()) return c10::str("a list of ", items_of(value).size());
  if (value.isGenericDict()) return c10::str("a dict of ", value.toGenericDict().size());
  if (value.isString()) return c10::str("'", value.toStringRef(), "'");
  if (value.isDouble()) {  // In the fewest digits that identify it.
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.begin(), text.end(), value.toDouble()).ptr};
  }
  return value.isScalar() || value.isNone() ? c10::str(value) : value.type()->annotation_str();
}

}  // namespace sceneops::serving
