// Loads and calls a model of an AOTInductor package (.pt2).

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <map>
#include <mutex>

#include "serving/error.h"
#include "serving/json.h"
#include "serving/model.h"
#include "serving/package_failures.h"
#include "serving/package_source.h"
#include "serving/package_target.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

using Loader = torch::inductor::AOTIModelPackageLoader;

// How many calls a loader makes at once. Runners share the weights, but on a GPU each loads the
// kernels anew.
constexpr size_t kCpuRunners = 64;
constexpr size_t kGpuRunners = 8;

struct CompiledModel {
  std::string_view source;
  std::string_view operators;  // JSON, if it calls any through the dispatcher.
};

// AOTInductor gives each model that it compiles a folder of the archive.
std::map<std::string, CompiledModel> compiled_models(std::span<const ArchiveEntry> entries) {
  constexpr std::string_view kFolder = "data/aotinductor/";
  std::map<std::string, CompiledModel> models;
  for (const auto& [entry, text] : entries) {
    const size_t folder = entry.find(kFolder);
    if (folder == std::string::npos) continue;
    const size_t start = folder + kFolder.size();
    const std::string name = entry.substr(start, entry.find('/', start) - start);
    if (name.empty()) continue;
    CompiledModel& model = models[name];
    if (!text.empty()) (entry.ends_with(".cpp") ? model.source : model.operators) = text;
  }
  return models;
}

std::string choose_model(const std::string& method,
                         const std::map<std::string, CompiledModel>& models) {
  if (models.contains(method)) return method;
  if (method == "forward" && models.size() == 1) return models.begin()->first;
  if (method == "forward" && models.contains("model")) return "model";
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const auto& model : models) names.push_back(model.first);
  fail("has no model '", method, "'; give one of these as the method: ", c10::Join(", ", names));
}

void require_operators(std::string_view operators) {
  if (operators.empty()) return;
  const Json list = Json::parse(operators);
  for (const Json& node : list.at("nodes")) {
    const auto target = node.at("node").at("target").get<std::string>();
    const size_t dot = target.find('.');
    const std::string overload = dot == std::string::npos ? "" : target.substr(dot + 1);
    const c10::OperatorName name(target.substr(0, dot), overload == "default" ? "" : overload);
    if (target.find("::") != std::string::npos && !c10::Dispatcher::singleton().findSchema(name)) {
      fail_for_operator(name.name);
    }
  }
}

Signature read_signature(const PackageMetadata& metadata, std::string_view source) {
  if (const auto record = metadata.find("sceneops.record"); record != metadata.end()) {
    return parse_record(record->second);
  }
  if (source.empty()) fail("it holds neither a record of its inputs nor its C++ source");
  Signature signature;
  signature.inputs = read_input_checks(source);
  if (is_guarded(source)) {  // It then puts its inputs in order itself.
    for (Parameter& input : signature.inputs) input.layout.guessed_axes = 0;
  }
  if (const auto text = metadata.find("sceneops.inputs"); text != metadata.end()) {
    const std::vector<Parameter> named = parse_inputs_text(text->second).inputs;
    for (size_t i = 0; i < named.size(); ++i) signature.inputs.at(i).info = named[i].info;
  }
  return signature;
}

class PackageModel final : public Model {
 public:
  PackageModel(const std::filesystem::path& path, const PredictorOptions& options,
               const std::string& name, const CompiledModel& compiled, PackageMetadata metadata)
      : metadata_(std::move(metadata)), signature_(read_signature(metadata_, compiled.source)) {
    // A package links libtorch.so but has no run path to it, so load that through our own.
    if (::dlopen("libtorch.so", RTLD_LAZY) == nullptr) fail(::dlerror());
    const bool waits = has_data_dependent_sizes(compiled.source);
    // The loader's way of sharing runners between threads queries events, which no capture allows.
    has_one_runner_ = options.device.is_cuda() && !waits;
    const size_t runners = has_one_runner_           ? 1
                           : options.device.is_cpu() ? kCpuRunners
                                                     : kGpuRunners;
    with_package_failures([&] {
      loader_ = std::make_unique<Loader>(path.string(), name, has_one_runner_, runners,
                                         options.device.index());
    });
    if (!is_guarded(compiled.source)) witness_ = watch_operators(*loader_->get_runner());
    const std::vector<std::string> call_spec = loader_->get_call_spec();
    argument_nesting_ = parse_nesting(call_spec.at(0));
    result_nesting_ = parse_nesting(call_spec.at(1));
    describe_values();
    facts_.has_state = signature_.has_state;
    if (waits) facts_.plain_because = "the model waits for sizes that depend on the data";
    std::vector<at::Tensor> constants;
    for (const auto& entry : loader_->get_runner()->extract_constants_map(/*use_inactive=*/false)) {
      constants.push_back(entry.second);
    }
    watch(std::move(constants));
  }

  Arguments bind(std::span<const c10::IValue> inputs) const override {
    return bind_to_package(signature_.inputs, argument_nesting_, inputs);
  }

  c10::IValue call(c10::IValue arguments) const override {
    std::vector<at::Tensor> inputs = tensors_in(arguments);
    arguments = {};  // So that the package can free each input after its last use.
    std::vector<at::Tensor> outputs;
    try {
      const c10::InferenceMode inference_mode;
      // Threads take turns only to launch: their kernels still overlap.
      const auto lock = has_one_runner_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
      // Given no stream, a package takes the current one.
      with_package_failures([&] { outputs = loader_->boxed_run(std::move(inputs)); });
    } catch (const Error& error) {
      fail(error.what(), wrong_gpu_note(metadata_, error.what()));
    }
    return nest_results(result_nesting_, outputs);
  }

 private:
  void describe_values() {
    for (const Parameter& parameter : signature_.inputs) {
      if (!parameter.constant) facts_.inputs.push_back(parameter.info);
    }
    facts_.outputs = signature_.outputs;
    if (!facts_.outputs.empty()) return;
    const std::vector<at::Tensor> blanks(count_leaves(result_nesting_), leaf_tensor(0));
    for_each_leaf(nest_results(result_nesting_, blanks), "result",
                  [&](const std::string& name, const c10::IValue& /*blank*/) {
                    facts_.outputs.push_back({name, "Tensor", {}});
                  });
  }

  PackageMetadata metadata_;
  Signature signature_;
  std::shared_ptr<void> witness_;
  std::unique_ptr<Loader> loader_;
  Nesting argument_nesting_;
  Nesting result_nesting_;
  bool has_one_runner_ = false;
  mutable std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Model> load_package(const std::filesystem::path& path,
                                    const PredictorOptions& options,
                                    std::span<const ArchiveEntry> entries) {
  const std::map<std::string, CompiledModel> models = compiled_models(entries);
  if (models.empty()) return nullptr;
  const std::string name = choose_model(options.method, models);
  const PackageMetadata metadata = with_context(
      "cannot be loaded", [&] { return Loader::load_metadata_from_package(path.string(), name); });
  check_package_target(metadata, options.device);
  require_operators(models.at(name).operators);
  return with_context("cannot be loaded", [&] {
    return std::make_unique<PackageModel>(path, options, name, models.at(name), metadata);
  });
}

}  // namespace sceneops::serving
