#pragma once

#include <ATen/core/LegacyTypeDispatch.h>

namespace sceneops {

// Runs an operator whose result is not differentiable out of autograd's sight.
template <auto kOperator>
struct Detached;

template <class Result, class... Arguments, Result (*kOperator)(Arguments...)>
struct Detached<kOperator> {
  static Result call(Arguments... arguments) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return kOperator(arguments...);
  }
};

}  // namespace sceneops
