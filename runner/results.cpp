#include "runner/results.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/scalar_tensor.h>

#include "runner/error.h"
#include "runner/npy.h"

namespace sceneops::runner {
namespace {

using c10::IValue;

bool is_none(const IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

at::Tensor leaf_array(const IValue& leaf) {
  if (leaf.isTensor()) {
    return to_array(leaf.toTensor());
  }
  if (leaf.isScalar()) {
    const at::Scalar number = leaf.toScalar();
    return at::scalar_tensor(number, number.type());
  }
  fail("a .npy file cannot hold ", leaf.type()->annotation_str());
}

std::string subscript(const IValue& key) {
  return key.isString() ? c10::str("['", key.toStringRef(), "']") : c10::str("[", key, "]");
}

void flatten(const IValue& value, const std::string& place, std::vector<Result>& results) {
  if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<IValue> items =
        value.isTuple() ? value.toTupleRef().elements().asArrayRef() : value.toListRef();
    for (size_t i = 0; i < items.size(); ++i) {
      flatten(items[i], c10::str(place, "[", i, "]"), results);
    }
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      flatten(entry.value(), place + subscript(entry.key()), results);
    }
  } else if (!is_none(value)) {
    results.push_back({place, with_context(place, [&] { return leaf_array(value); })});
  }
}

}  // namespace

std::vector<Result> flatten_results(const IValue& returned) {
  std::vector<Result> results;
  flatten(returned, "result", results);
  return results;
}

}  // namespace sceneops::runner
