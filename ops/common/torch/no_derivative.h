// For operators that only inference uses.

#pragma once

#include "ops/common/torch/autograd.h"

namespace sceneops {

template <auto kFunction>
struct RefusedDerivative {
  static void setup_context(Context* /*ctx*/, const auto&... /*result_and_arguments*/) {}

  static Gradients backward(Context* /*ctx*/, const Gradients& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, operator_handle<kFunction>->schema().name(),
                                " is for inference, and has no derivative");
  }
};

// For Implementation::autograd. Unlike with `skips_autograd`, a backward pass raises, and so cannot
// silently leave the operator out.
template <auto kFunction>
constexpr auto refuse_derivative = differentiate<kFunction, RefusedDerivative<kFunction>>;

}  // namespace sceneops
