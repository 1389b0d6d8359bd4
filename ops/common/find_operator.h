#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sceneops {

// The dispatcher's handle of the operator that has this name and this C++ function's signature.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name, Signature& /*function*/) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace sceneops
