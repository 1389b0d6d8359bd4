#include "runner/model.h"

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <string_view>

#include "runner/error.h"
#include "runner/file.h"

namespace sceneops::runner {
namespace {

torch::jit::Module load_module(const std::filesystem::path& path, c10::Device device) {
  File::open(path);  // For its plain account of a missing or unreadable file.
  try {
    return torch::jit::load(path.string(), device);
  } catch (const std::exception& error) {
    // Torch words the commonest mistakes as internal errors of its zip library.
    const std::string cause = describe(error);
    const auto mentions = [&](std::string_view text) {
      return cause.find(text) != std::string::npos;
    };
    if (mentions("failed reading zip archive")) {
      fail("is not a TorchScript file, or is cut off");
    }
    if (mentions("constants.pkl: file not found") || mentions("hasRecord(\"version\")") ||
        mentions("not in a subdirectory")) {
      fail("is an archive, but not TorchScript; save the model with torch.jit.save");
    }
    fail("cannot be loaded: ", cause);
  }
}

torch::jit::Method find_method(const torch::jit::Module& module, const std::string& name) {
  if (const auto method = module.find_method(name)) {
    return *method;
  }
  std::vector<std::string> names;
  for (const torch::jit::Method& method : module.get_methods()) {
    names.push_back(method.name());
  }
  fail("has no method '", name, "'; it has ", names.empty() ? "none" : c10::Join(", ", names));
}

c10::FunctionSchema without_self(const c10::FunctionSchema& schema) {
  return schema.cloneWithArguments({schema.arguments().begin() + 1, schema.arguments().end()});
}

}  // namespace

Model load_torchscript(const std::filesystem::path& path, const std::string& method_name,
                       c10::Device device) {
  const torch::jit::Method method = with_context(
      path.string(), [&] { return find_method(load_module(path, device), method_name); });
  const auto call = [method](std::vector<c10::IValue> arguments) {
    const c10::InferenceMode inference_mode;
    // The optimiser would recompile the graph after the first calls, into fused kernels that round
    // differently. Without it every call runs the kernels that eager mode runs.
    const torch::jit::GraphOptimizerEnabledGuard no_optimizer(false);
    return method(std::move(arguments));
  };
  return {without_self(method.function().getSchema()), call};
}

}  // namespace sceneops::runner
