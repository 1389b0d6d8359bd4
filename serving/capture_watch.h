#pragma once

#include <ATen/record_function.h>

#include <string>

namespace sceneops::serving {

/// Watches the operators that this thread calls, for one that a CUDA graph cannot repeat.
///
/// A capture fails by itself on most of them, but a package then prints, and a random number that
/// is drawn on the host would be replayed for ever.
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
  static void leave(const at::RecordFunction& call, at::ObserverContext* context);

  at::CallbackHandle handle_;
  std::string obstacle_;
  int depth_in_sceneops_ = 0;
};

}  // namespace sceneops::serving
