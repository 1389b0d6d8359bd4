// Loads and calls a method of a TorchScript file (.pt).

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/serialization/import.h>

#include <fstream>
#include <string_view>

#include "serving/error.h"
#include "serving/model.h"
#include "serving/side_effects.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

constexpr const char* kRecordFile = "sceneops.json";

torch::jit::Module load_module(std::istream& file, c10::Device device,
                               torch::jit::ExtraFilesMap& extra_files) {
  try {
    file.seekg(0);
    return torch::jit::load(file, device, extra_files);
  } catch (const std::exception& error) {
    // torch reports the commonest mistakes as internal errors of its zip library.
    const std::string cause = describe(error);
    const auto mentions = [&](std::string_view text) {
      return cause.find(text) != std::string::npos;
    };
    if (mentions("failed reading zip archive") || mentions("istream reader failed")) {
      fail("is not a TorchScript file, or is cut off");
    }
    if (mentions("constants.pkl: file not found") || mentions("hasRecord(\"version\")") ||
        mentions("not in a subdirectory")) {
      fail("is an archive, but not TorchScript; save the model with sceneops.export.save_model");
    }
    if (constexpr std::string_view kUnknown = "Unknown builtin op: "; cause.starts_with(kUnknown)) {
      fail_for_operator(cause.substr(kUnknown.size(), cause.find('.') - kUnknown.size()));
    }
    fail("cannot be loaded: ", cause);
  }
}

// The simple executor never recompiles a graph into fused kernels that round differently. Turning
// the optimiser off instead would also skip the pass that implements torch.autocast.
void use_simple_executor(const torch::jit::Module& module) {
  for (torch::jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    if (torch::jit::GraphFunction* graph = torch::jit::tryToGraphFunction(*function)) {
      graph->_set_initial_executor_execution_mode(torch::jit::ExecutorExecutionMode::SIMPLE);
    }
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

// The recorded tensors of each parameter, or else the parameter itself.
std::vector<ValueInfo> describe_inputs(const c10::FunctionSchema& schema,
                                       std::span<const Parameter> recorded) {
  std::vector<ValueInfo> inputs;
  for (const c10::Argument& argument : schema.arguments()) {
    const size_t before = inputs.size();
    for (const Parameter& parameter : recorded) {
      const std::string& name = parameter.info.name;
      if (!parameter.constant && name.substr(0, name.find('[')) == argument.name()) {
        inputs.push_back(parameter.info);
      }
    }
    if (inputs.size() == before) {
      inputs.push_back({argument.name(), argument.type()->annotation_str(), {}});
    }
  }
  return inputs;
}

void describe_outputs(const c10::TypePtr& type, const std::string& name,
                      std::vector<ValueInfo>& outputs) {
  if (type->kind() == c10::TypeKind::TupleType) {
    for (size_t i = 0; i < type->containedTypeSize(); ++i) {
      describe_outputs(type->containedType(i), c10::str(name, "[", i, "]"), outputs);
    }
  } else if (type->kind() != c10::TypeKind::NoneType) {
    outputs.push_back({name, type->annotation_str(), {}});
  }
}

class TorchScriptModel final : public Model {
 public:
  TorchScriptModel(const std::filesystem::path& path, const PredictorOptions& options)
      : file_(path, std::ios::binary), device_(options.device) {
    torch::jit::ExtraFilesMap extra_files = {{kRecordFile, ""}};
    adopt(load_module(file_, device_, extra_files), options.method);
    schema_ = without_self(method_->function().getSchema());
    // The record describes `forward` alone.
    if (const std::string& record = extra_files[kRecordFile];
        !record.empty() && options.method == "forward") {
      recorded_ = with_context("cannot be loaded", [&] { return parse_record(record); });
    }

    facts_.inputs = describe_inputs(*schema_, recorded_.inputs);
    facts_.outputs = recorded_.outputs;
    if (facts_.outputs.empty()) {
      describe_outputs(schema_->returns().at(0).type(), "result", facts_.outputs);
    }
    facts_.has_state = effects_.changes_attributes ? true : recorded_.has_state;
    facts_.forks = effects_.forks;
    facts_.plain_because = effects_.uses_autograd ? "the model computes gradients"
                           : effects_.forks       ? "the model forks"
                           : effects_.prints      ? "the model prints"
                                                  : "";
    watch_tensors();
  }

  Arguments bind(std::span<const c10::IValue> inputs) const override {
    return bind_to_schema(*schema_, recorded_.inputs, inputs);
  }

  c10::IValue call(c10::IValue arguments) const override {
    const c10::InferenceMode inference_mode(!effects_.uses_autograd);
    return (*method_)(items_of(arguments).vec());
  }

  bool keep_attributes_on_host(bool keeps) override {
    torch::jit::ExtraFilesMap none;
    torch::jit::Module module = load_module(file_, keeps ? c10::kCPU : device_, none);
    module.to(device_);
    adopt(module, std::string(method_->name()));
    watch_tensors();
    return true;
  }

 private:
  void adopt(const torch::jit::Module& module, const std::string& method) {
    use_simple_executor(module);
    method_ = find_method(module, method);
    effects_ = find_side_effects(*method_);
  }

  void watch_tensors() {
    // A trace turns a tensor that is no attribute into a constant, and may still write to it.
    std::vector<at::Tensor> tensors = effects_.constants;
    c10::IValue(method_->owner()._ivalue()).visit([&](const c10::IValue& value) {
      if (value.isTensor()) tensors.push_back(value.toTensor());
      return false;  // Visit the value's items too.
    });
    watch(std::move(tensors));
  }

  // Kept open, so that loading it again gives the same model even if the path has been replaced.
  std::ifstream file_;
  c10::Device device_;
  std::optional<torch::jit::Method> method_;
  std::optional<c10::FunctionSchema> schema_;
  Signature recorded_;
  SideEffects effects_;
};

}  // namespace

std::unique_ptr<Model> load_torchscript(const std::filesystem::path& path,
                                        const PredictorOptions& options) {
  return std::make_unique<TorchScriptModel>(path, options);
}

}  // namespace sceneops::serving
