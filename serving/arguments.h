// Checks what a caller passes against what a model takes. Every failure is an InputError.

#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <span>
#include <vector>

#include "ops/common/export.h"
#include "serving/nesting.h"
#include "serving/signature.h"

namespace sceneops::serving {

/// One call's arguments, in the types that the model takes. The tensors are still the caller's.
struct Arguments {
  c10::IValue values;           ///< A tuple.
  std::vector<Layout> layouts;  ///< For each tensor, depth first.
};

/// For a TorchScript method. Containers take the types in `schema`, a number may widen, and a 0-d
/// or 1-d tensor may stand for a number or a list of them. Parameters with defaults may be left
/// out.
SCENEOPS_API Arguments bind_to_schema(const c10::FunctionSchema& schema,
                                      std::span<const Parameter> recorded,
                                      std::span<const c10::IValue> inputs);

/// For a package, which takes one flat list of tensors. `nesting` gives the order of dicts' items.
SCENEOPS_API Arguments bind_to_package(std::span<const Parameter> parameters,
                                       const Nesting& nesting, std::span<const c10::IValue> inputs);

}  // namespace sceneops::serving
