#pragma once

namespace torch::jit {
struct Method;
}

namespace sceneops::runner {

/// Whether `method`, or anything that it may call, computes gradients.
bool uses_autograd(const torch::jit::Method& method);

}  // namespace sceneops::runner
