// For Autograd entries. Recording a call costs microseconds, which small operators notice, so they
// record only those that need it.

#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

namespace sceneops {

// In reverse or forward mode, for any of the tensors.
template <class... Tensors>
bool needs_derivative(const Tensors&... tensors) {
  return (at::GradMode::is_enabled() && (tensors.requires_grad() || ...)) ||
         (tensors._fw_grad(0).defined() || ...);
}

template <class Run>
auto without_autograd(const Run& run) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return run();
}

}  // namespace sceneops
