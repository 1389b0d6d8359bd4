#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace sceneops::runner {

/// One method of a loaded model. It names no TorchScript type, which keeps those costly headers
/// out of every other file.
struct Model {
  /// The method's name and parameters, without `self`.
  c10::FunctionSchema schema;
  /// Calls the method, in inference mode unless it computes gradients. On CUDA it may return before
  /// the device has finished.
  std::function<c10::IValue(std::vector<c10::IValue>)> call;
};

/// Which of a file's tensors go to the device. The others go to the CPU.
enum class Placement { kEveryTensor, kParametersAndBuffers };

/// Loads a TorchScript file onto `device`. Throws an Error that names the file.
Model load_torchscript(const std::filesystem::path& path, const std::string& method_name,
                       c10::Device device, Placement placement);

}  // namespace sceneops::runner
