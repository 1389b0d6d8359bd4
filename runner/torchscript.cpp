#include "runner/torchscript.h"

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <string_view>

#include "runner/archive.h"
#include "runner/digest.h"
#include "runner/error.h"
#include "runner/method_effects.h"

namespace sceneops::runner {
namespace {

torch::jit::Module load_module(const std::filesystem::path& path, c10::Device device) {
  try {
    verify_archive(path);
    return torch::jit::load(path.string(), device);
  } catch (const Error&) {
    throw;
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

torch::jit::Module place_module(const std::filesystem::path& path, c10::Device device,
                                Placement placement) {
  if (placement == Placement::kEveryTensor) return load_module(path, device);
  torch::jit::Module module = load_module(path, c10::kCPU);
  module.to(device);
  return module;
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

size_t digest_attributes(const torch::jit::Module& module) {
  Digest digest;
  c10::IValue(module._ivalue()).visit([&](const c10::IValue& value) {
    if (value.isTensor()) {
      digest.add_state(value.toTensor());
    } else if (value.isList()) {
      digest.add(value.toListRef().size());
    } else if (value.isGenericDict()) {
      digest.add(value.toGenericDict().size());
    } else if (value.isScalar() || value.isString()) {
      digest.add(c10::str(value));
    }
    return false;  // Goes on into the value's items.
  });
  return digest.value();
}

}  // namespace

Model load_torchscript(const ModelRequest& request) {
  // Without profiling, torch uses its simple executor, which never recompiles a graph into fused
  // kernels that round differently. Turning the optimiser off instead would also skip the pass that
  // implements torch.autocast.
  torch::jit::getProfilingMode() = false;

  const torch::jit::Method method =
      find_method(place_module(request.path, request.device, request.placement), request.method);
  const MethodEffects effects = find_effects(method);
  const auto bind = [schema = without_self(method.function().getSchema()),
                     device = request.device](std::span<const Input> inputs) {
    return bind_arguments(schema, inputs, device);
  };
  const auto call = [method, effects](std::vector<c10::IValue> arguments) {
    const c10::InferenceMode inference_mode(!effects.uses_autograd);
    return method(std::move(arguments));
  };
  return {.name = method.name(),
          .bind = bind,
          .call = call,
          .digest_state = [method] { return digest_attributes(method.owner()); },
          .assigns_attributes = effects.assigns_attributes};
}

}  // namespace sceneops::runner
