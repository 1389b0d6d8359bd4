#include "runner/package.h"

#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>

#include "runner/archive.h"
#include "runner/digest.h"
#include "runner/error.h"
#include "runner/package_errors.h"
#include "runner/package_target.h"
#include "runner/result_layout.h"
#include "runner/signature.h"

namespace sceneops::runner {
namespace {

using Loader = torch::inductor::AOTIModelPackageLoader;
using Signature = std::optional<std::vector<TensorParameter>>;

std::string choose_model(const std::string& method, std::span<const std::string> models) {
  std::string name = method;
  if (method == "forward" && std::find(models.begin(), models.end(), name) == models.end()) {
    name = models.size() == 1 ? models.front() : "model";
  }
  if (std::find(models.begin(), models.end(), name) == models.end()) {
    fail("has no model '", name, "' for --method; it has ", c10::Join(", ", models));
  }
  return name;
}

// A package needs libtorch.so and has no path to it. This program has the path.
void load_libtorch() {
  if (::dlopen("libtorch.so", RTLD_LAZY) == nullptr) {
    fail(::dlerror());
  }
}

std::shared_ptr<Loader> open_package(const ModelRequest& request, const std::string& name) {
  load_libtorch();
  std::shared_ptr<Loader> loader;
  with_package_errors([&] {
    loader = std::make_shared<Loader>(request.path.string(), name, /*run_single_threaded=*/false,
                                      request.callers, request.device.index());
  });
  return loader;
}

std::vector<c10::IValue> bind_tensors(const Signature& signature, std::span<const Input> inputs,
                                      c10::Device device) {
  std::vector<NamedArray> arrays;
  for (const Input& input : inputs) {
    arrays.insert(arrays.end(), input.arrays.begin(), input.arrays.end());
  }
  if (signature) {
    check_signature(*signature, arrays);
  }
  std::vector<c10::IValue> arguments;
  arguments.reserve(arrays.size());
  for (const NamedArray& input : arrays) {
    arguments.emplace_back(with_context(input.name, [&] {
      return input.array.to(device, input.array.scalar_type(), /*non_blocking=*/false,
                            /*copy=*/true);
    }));
  }
  return arguments;
}

std::vector<at::Tensor> run_package(Loader& loader, std::vector<c10::IValue> arguments) {
  std::vector<at::Tensor> inputs;
  inputs.reserve(arguments.size());
  for (c10::IValue& argument : arguments) {
    inputs.push_back(std::move(argument).toTensor());
  }
  std::vector<at::Tensor> outputs;
  const c10::InferenceMode inference_mode;
  // Given no stream, a package takes the current one.
  with_package_errors([&] { outputs = loader.boxed_run(std::move(inputs)); });
  return outputs;
}

size_t digest_constants(Loader& loader) {
  const auto constants = loader.get_runner()->extract_constants_map(/*use_inactive=*/false);
  Digest digest;
  for (const auto& entry : std::map(constants.begin(), constants.end())) {
    digest.add_state(entry.second);
  }
  return digest.value();
}

}  // namespace

void enable_package_checks() {
  ::setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", /*overwrite=*/0);
}

std::vector<std::string> packaged_models(std::span<const ZipEntry> entries) {
  constexpr std::string_view kFolder = "data/aotinductor/";
  std::vector<std::string> names;
  for (const ZipEntry& entry : entries) {
    const size_t folder = entry.name.find(kFolder);
    if (folder == std::string::npos) {
      continue;
    }
    const size_t start = folder + kFolder.size();
    const std::string name = entry.name.substr(start, entry.name.find('/', start) - start);
    if (!name.empty() && std::find(names.begin(), names.end(), name) == names.end()) {
      names.push_back(name);
    }
  }
  return names;
}

Model load_package(const ModelRequest& request, std::span<const std::string> models) {
  const std::string name = choose_model(request.method, models);
  verify_archive(request.path);
  const PackageMetadata metadata = with_context("cannot be loaded", [&] {
    return Loader::load_metadata_from_package(request.path.string(), name);
  });
  require_package_target(metadata, request.device);

  const auto loader = with_context("cannot be loaded", [&] { return open_package(request, name); });
  const ResultLayout layout = with_context(
      "cannot be loaded", [&] { return parse_result_layout(loader->get_call_spec().at(1)); });
  Signature signature;
  if (const auto entry = metadata.find("sceneops.inputs"); entry != metadata.end()) {
    signature = parse_signature(entry->second);
  }

  const auto bind = [signature, device = request.device](std::span<const Input> inputs) {
    return bind_tensors(signature, inputs, device);
  };
  const auto call = [loader, layout, metadata](std::vector<c10::IValue> arguments) {
    try {
      return nest_results(layout, run_package(*loader, std::move(arguments)));
    } catch (const Error& error) {
      fail(error.what(), wrong_gpu_note(metadata, error.what()));
    }
  };
  return {.name = request.method, .bind = bind, .call = call, .digest_state = [loader] {
            return digest_constants(*loader);
          }};
}

}  // namespace sceneops::runner
