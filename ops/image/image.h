// The bundled models check that float images lie in 0..1. On the CPU wrong ones raise. A forward
// pass on a GPU never waits for the answer, so there they give NaN results.

#pragma once

#include "../common/export.h"

namespace sceneops {

// While one exists, this thread's models wait for the check and raise on a GPU too, except in the
// capture of a CUDA graph.
class SCENEOPS_API WaitForImageChecks {
 public:
  WaitForImageChecks();
  WaitForImageChecks(const WaitForImageChecks&) = delete;
  WaitForImageChecks(WaitForImageChecks&&) = delete;
  WaitForImageChecks& operator=(const WaitForImageChecks&) = delete;
  WaitForImageChecks& operator=(WaitForImageChecks&&) = delete;
  ~WaitForImageChecks();

 private:
  bool was_waiting_;
};

}  // namespace sceneops
