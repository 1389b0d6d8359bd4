// Checks of data on a GPU that an operator cannot wait for, since a CUDA graph is being captured.

#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

#include "ops/common/export.h"

namespace sceneops {

// While one exists, it collects the checks that this thread's operators defer. Whoever replays the
// graph reads them, and if one has failed makes a plain call, in which the operator can wait.
class SCENEOPS_API DeferredChecks {
 public:
  DeferredChecks();
  DeferredChecks(const DeferredChecks&) = delete;
  DeferredChecks& operator=(const DeferredChecks&) = delete;
  ~DeferredChecks();

  // `passed` is a bool tensor, all true if the check passed. Does nothing if nobody collects.
  static void defer(const at::Tensor& passed);

  // If nobody collects, the device asserts, with this message.
  static void defer_or_assert(const at::Tensor& passed, std::string_view message);

  static bool are_collected();

  const std::vector<at::Tensor>& outcomes() const { return outcomes_; }

 private:
  std::vector<at::Tensor> outcomes_;
  DeferredChecks* outer_;
};

}  // namespace sceneops
