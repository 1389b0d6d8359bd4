#pragma once

#include <ATen/core/ivalue.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runner/arguments.h"

namespace sceneops::runner {

/// One method of a loaded model, in either format. It names no type of theirs, which keeps those
/// costly headers out of every other file.
struct Model {
  std::string name;
  /// Turns inputs into arguments, with fresh copies of the tensors on the model's device. Throws
  /// Error if they do not fit.
  std::function<std::vector<c10::IValue>(std::span<const Input>)> bind;
  /// Calls the method on the current stream. On CUDA it may return before the device has finished.
  std::function<c10::IValue(std::vector<c10::IValue>)> call;
  /// A number that changes when a call writes to the model's tensors. No call may be under way.
  std::function<size_t()> digest_state;
  /// Whether the method's code assigns to an attribute or changes one, which the digest may not
  /// show.
  bool assigns_attributes = false;
};

/// Which of a TorchScript file's tensors go to the device. The others go to the CPU.
enum class Placement { kEveryTensor, kParametersAndBuffers };

struct ModelRequest {
  std::filesystem::path path;
  std::string method;
  c10::Device device;
  Placement placement = Placement::kEveryTensor;
  size_t callers = 1;  ///< How many threads may call at once without waiting for each other.
};

/// Loads a TorchScript file or an AOTInductor package, told apart by content. Throws an Error that
/// names the file.
Model load_model(const ModelRequest& request);

}  // namespace sceneops::runner
