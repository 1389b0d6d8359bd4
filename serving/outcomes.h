#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace sceneops::serving {

/// The outcomes of the checks that operators deferred, on their way to the host.
class Outcomes {
 public:
  /// Queues the copies on the current stream.
  explicit Outcomes(const std::vector<at::Tensor>& on_gpu) {
    const auto pinned = at::TensorOptions(at::kBool).pinned_memory(true);
    for (const at::Tensor& outcome : on_gpu) {
      on_host_.push_back(at::empty(outcome.sizes(), pinned).copy_(outcome, /*non_blocking=*/true));
    }
  }

  /// Only once that stream has finished.
  bool have_passed() const {
    return std::ranges::none_of(on_host_, [](const at::Tensor& flags) {
      return flags.numel() > 0 && std::memchr(flags.const_data_ptr(), 0, flags.nbytes()) != nullptr;
    });
  }

 private:
  std::vector<at::Tensor> on_host_;
};

}  // namespace sceneops::serving
