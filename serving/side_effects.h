#pragma once

#include <torch/csrc/jit/api/method.h>

#include <vector>

namespace sceneops::serving {

/// What a TorchScript method, or anything that it may call, does besides computing its result.
struct SideEffects {
  /// As `self.count = 0` and `self.seen.append(x)` do, and as a method of a C++ class may.
  bool changes_attributes = false;
  bool uses_autograd = false;
  bool forks = false;
  bool prints = false;
  /// The tensors in its code.
  std::vector<at::Tensor> constants;
};

SideEffects find_side_effects(const torch::jit::Method& method);

}  // namespace sceneops::serving
