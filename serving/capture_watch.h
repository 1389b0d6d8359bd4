#pragma once

#include <ATen/record_function.h>

#include <string>

namespace sceneops::serving {

/// Watches the operators that this thread calls, for one that a CUDA graph cannot repeat.
///
/// A capture fails by itself on most of them, but a package then prints. And a random number from
/// the host would be replayed for ever, and an operator would skip a check that it must wait for.
class CaptureWatch {
 public:
  CaptureWatch();
  CaptureWatch(const CaptureWatch&) = delete;
  CaptureWatch& operator=(const CaptureWatch&) = delete;
  ~CaptureWatch();

  /// What was seen, such as "aten::nonzero waits for the GPU". Or empty.
  const std::string& obstacle() const { return obstacle_; }

 private:
  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call);

  at::CallbackHandle handle_;
  std::string obstacle_;
};

}  // namespace sceneops::serving
