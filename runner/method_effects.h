#pragma once

namespace torch::jit {
struct Method;
}

namespace sceneops::runner {

/// What a method, or anything that it may call, does besides computing its result.
struct MethodEffects {
  bool uses_autograd;
  bool assigns_attributes;  ///< Or changes what they hold: `self.count = 0`, `self.seen.append(x)`.
};

MethodEffects find_effects(const torch::jit::Method& method);

}  // namespace sceneops::runner
