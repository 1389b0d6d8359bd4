#pragma once

#include <string>
#include <vector>

#include "runner/options.h"
#include "runner/timing.h"
#include "sceneops/predictor.h"

namespace sceneops::runner {

struct Call {
  c10::IValue returned;
  Milliseconds latency;
};

/// A Predictor with the inputs that the command line names.
class Caller {
 public:
  /// Loads the model, and reads the inputs. They go to the device, unless --from-host is given.
  explicit Caller(const Options& options);

  /// Calls the model once. Throws an Error that lists the inputs.
  Call call() const;

  const Predictor& predictor() const { return predictor_; }

 private:
  Predictor predictor_;
  std::vector<c10::IValue> inputs_;
  std::vector<std::string> descriptions_;
};

/// A line on how many calls replayed a CUDA graph. Nothing for the CPU.
std::string summarize_graphs(const Predictor& predictor);

}  // namespace sceneops::runner
