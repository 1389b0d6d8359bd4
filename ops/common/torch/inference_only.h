// For the operators that only a model's serving form calls.

#pragma once

#include "ops/common/torch/autograd.h"

namespace sceneops {

template <auto kFunction>
struct RefusedDerivative {
  static void setup_context(Context* /*ctx*/, const auto&... /*result_and_arguments*/) {}

  static Gradients backward(Context* /*ctx*/, const Gradients& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, operator_handle<kFunction>->schema().name(),
                                ": the derivative is not implemented; train the model itself, "
                                "not its optimised copy");
  }
};

// For Implementation::autograd: the forward pass works in any mode, and a backward pass raises.
template <auto kFunction>
constexpr auto inference_only = differentiate<kFunction, RefusedDerivative<kFunction>>;

}  // namespace sceneops
