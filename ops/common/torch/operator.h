// How an operator's host file describes it. An operator is known by its C++ function, kFunction,
// whose signature is that of its schema. The host file defines
//
//   - kFunction, as `return call<kFunction>(arguments...);`
//   - implementation<kFunction>(), which registration/define.h hands to the dispatcher.

#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <type_traits>
#include <utility>

namespace sceneops {

template <auto kFunction>
using Signature = std::remove_pointer_t<decltype(kFunction)>;

// Only for decltype: the same arguments, and no result.
template <class Result, class... Arguments>
auto without_result(Result (*)(Arguments...)) -> void (*)(Arguments...);

// Set exactly one of the first three.
template <auto kFunction>
struct Implementation {
  // For CPU, CUDA and Meta. It checks the arguments and allocates the results, on symbolic sizes.
  // For a Meta tensor it returns there; otherwise it launches the kernels.
  Signature<kFunction>* kernel = nullptr;
  // CompositeExplicitAutograd: made of other operators, and opaque to autograd and the compiler.
  Signature<kFunction>* composite_explicit = nullptr;
  // CompositeImplicitAutograd: made of other operators, which autograd and the compiler see.
  Signature<kFunction>* composite_implicit = nullptr;

  // Unless it is composite_implicit, set one of these two.
  // Usually differentiate<kFunction, Derivative>, from autograd.h.
  Signature<kFunction>* autograd = nullptr;
  // For an operator that has no derivative. Calls then skip autograd, which saves time.
  bool skips_autograd = false;

  // Only Python can give a fake tensor a size that depends on data, so such an operator has its
  // fake kernel there. That runs this check, as the operator `_check_NAME`.
  decltype(without_result(kFunction)) check = nullptr;
};

// Specialised in each operator's host file.
template <auto kFunction>
Implementation<kFunction> implementation();

// Set when the operator is registered, as the library loads.
template <auto kFunction>
inline std::optional<c10::TypedOperatorHandle<Signature<kFunction>>> operator_handle;

// Calls the operator through the dispatcher, so that C++ gets autograd, autocast and tracing.
template <auto kFunction, class... Arguments>
decltype(auto) call(Arguments&&... arguments) {
  TORCH_CHECK(operator_handle<kFunction>, "no line in registration/ defines ", __PRETTY_FUNCTION__);
  return operator_handle<kFunction>->call(std::forward<Arguments>(arguments)...);
}

}  // namespace sceneops
