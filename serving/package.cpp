// Loads and calls a model of an AOTInductor package (.pt2).

#include <c10/core/InferenceMode.h>
#include <c10/util/hash.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "serving/error.h"
#include "serving/loaders.h"
#include "serving/package_errors.h"
#include "serving/result_layout.h"

namespace sceneops::serving {
namespace {

using Loader = torch::inductor::AOTIModelPackageLoader;

std::string choose_model(const std::string& method, std::span<const std::string> models) {
  std::string name = method;
  if (method == "forward" && std::ranges::find(models, name) == models.end()) {
    name = models.size() == 1 ? models.front() : "model";
  }
  if (std::ranges::find(models, name) == models.end()) {
    throw UnknownModelError(name, c10::Join(", ", models));
  }
  return name;
}

class PackageModel final : public Model {
 public:
  PackageModel(const LoadOptions& options, const std::string& name, PackageMetadata metadata)
      : Model(options), metadata_(std::move(metadata)) {
    // A package links libtorch.so but has no run path to it, so load that through our own.
    if (::dlopen("libtorch.so", RTLD_LAZY) == nullptr) {
      fail(::dlerror());
    }
    run_checked([&] {
      loader_ = std::make_unique<Loader>(options.path.string(), name, /*run_single_threaded=*/false,
                                         options.threads, options.device.index());
    });
    layout_ = parse_result_layout(loader_->get_call_spec().at(1));
    if (const auto entry = metadata_.find("sceneops.inputs"); entry != metadata_.end()) {
      signature_ = parse_signature(entry->second);
    }
  }

  const Signature* signature() const override { return signature_ ? &*signature_ : nullptr; }

  c10::IValue call(std::vector<c10::IValue> arguments) const override {
    std::vector<at::Tensor> inputs;
    inputs.reserve(arguments.size());
    for (c10::IValue& argument : arguments) {
      inputs.push_back(std::move(argument).toTensor());
    }
    std::vector<at::Tensor> outputs;
    try {
      const c10::InferenceMode inference_mode;
      // Given no stream, a package takes the current one.
      run_checked([&] { outputs = loader_->boxed_run(std::move(inputs)); });
    } catch (const Error& error) {
      fail(error.what(), wrong_gpu_note(metadata_, error.what()));
    }
    return nest_results(layout_, outputs);
  }

  size_t hash_state() const override {
    const auto constants = loader_->get_runner()->extract_constants_map(/*use_inactive=*/false);
    size_t hash = 0;
    for (const auto& entry : std::map(constants.begin(), constants.end())) {
      hash = c10::hash_combine(hash, hash_tensor_state(entry.second));
    }
    return hash;
  }

 private:
  void run_checked(const std::function<void()>& action) const {
    if (const std::string text = with_package_errors(action); !text.empty()) {
      options().log(text);
    }
  }

  PackageMetadata metadata_;
  std::unique_ptr<Loader> loader_;
  ResultLayout layout_;
  std::optional<Signature> signature_;
};

}  // namespace

void enable_package_checks() {
  ::setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", /*overwrite=*/0);
}

std::shared_ptr<const Model> load_package(const LoadOptions& options,
                                          std::span<const std::string> models) {
  const std::string name = choose_model(options.method, models);
  const PackageMetadata metadata = with_context("cannot be loaded", [&] {
    return Loader::load_metadata_from_package(options.path.string(), name);
  });
  check_package_target(metadata, options.device);
  return with_context("cannot be loaded",
                      [&] { return std::make_shared<PackageModel>(options, name, metadata); });
}

}  // namespace sceneops::serving
