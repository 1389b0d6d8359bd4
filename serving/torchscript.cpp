// Loads and calls a method of a TorchScript file (.pt).

#include <c10/core/InferenceMode.h>
#include <c10/util/hash.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "serving/error.h"
#include "serving/loaders.h"

namespace sceneops::serving {
namespace {

// What a method, or anything that it may call, does besides computing its result.
class SideEffects {
 public:
  explicit SideEffects(const torch::jit::Method& method) {
    visit(*method.graph());
    // A call that survives inlining goes through an interface, so it may reach any submodule.
    if (kinds_.contains(c10::prim::CallMethod)) {
      for (const torch::jit::Module& module : method.owner().modules()) {
        for (const torch::jit::Method& candidate : module.get_methods()) {
          visit(*candidate.graph());
        }
      }
    }
  }

  bool uses_autograd() const {
    return kinds_.contains(c10::Symbol::aten("grad")) ||
           kinds_.contains(c10::Symbol::aten("backward"));
  }

  // This compares types and does no alias analysis: a changed list, dict or object counts if some
  // attribute has its type. Others, such as torchvision's ImageList, are local to the call.
  bool changes_attributes() const {
    return std::ranges::any_of(changed_types_, [&](const c10::TypePtr& changed) {
      const auto is_same = [&](const c10::TypePtr& type) { return *type == *changed; };
      return changed->is_module() || std::ranges::any_of(attribute_types_, is_same);
    });
  }

 private:
  void visit(torch::jit::Graph& graph) {
    const std::shared_ptr<torch::jit::Graph> inlined = graph.copy();
    torch::jit::Inline(*inlined);
    visit(*inlined->block());
  }

  void visit(torch::jit::Block& block) {
    for (torch::jit::Node* node : block.nodes()) {
      record(*node);
      for (torch::jit::Block* inner : node->blocks()) {
        visit(*inner);
      }
      if (node->hasAttribute(c10::attr::Subgraph)) {  // The body of a torch.jit.fork.
        visit(*node->g(c10::attr::Subgraph));
      }
    }
  }

  void record(const torch::jit::Node& node) {
    kinds_.insert(node.kind());
    if (node.inputs().empty()) return;
    const c10::TypePtr& first = node.input(0)->type();
    if (node.kind() == c10::prim::GetAttr && first->is_module()) {
      record_attribute(node.output()->type());
    }
    const bool is_container = first->castRaw<c10::ListType>() || first->castRaw<c10::DictType>();
    const c10::FunctionSchema* const schema = is_container ? node.maybeSchema() : nullptr;
    if (node.kind() == c10::prim::SetAttr || (schema && schema->is_mutable())) {
      changed_types_.push_back(first);
    }
  }

  void record_attribute(const c10::TypePtr& type) {
    if (type->is_module()) return;
    attribute_types_.push_back(type);
    for (const c10::TypePtr& inner : type->containedTypes()) record_attribute(inner);
  }

  std::unordered_set<c10::Symbol> kinds_;
  std::vector<c10::TypePtr> attribute_types_;
  std::vector<c10::TypePtr> changed_types_;
};

torch::jit::Module load_module(const std::filesystem::path& path, c10::Device device) {
  try {
    return torch::jit::load(path.string(), device);
  } catch (const std::exception& error) {
    // torch reports the commonest mistakes as internal errors of its zip library.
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

torch::jit::Module place_module(const LoadOptions& options) {
  if (options.placement == Placement::kEveryTensor) {
    return load_module(options.path, options.device);
  }
  torch::jit::Module module = load_module(options.path, c10::kCPU);
  module.to(options.device);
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

class TorchScriptModel final : public Model {
 public:
  explicit TorchScriptModel(const LoadOptions& options)
      : Model(options),
        method_(find_method(place_module(options), options.method)),
        schema_(without_self(method_.function().getSchema())),
        effects_(method_),
        uses_autograd_(effects_.uses_autograd()) {}

  const c10::FunctionSchema* schema() const override { return &schema_; }
  bool changes_attributes() const override { return effects_.changes_attributes(); }

  c10::IValue call(std::vector<c10::IValue> arguments) const override {
    const c10::InferenceMode inference_mode(!uses_autograd_);
    return method_(std::move(arguments));
  }

  size_t hash_state() const override {
    size_t hash = 0;
    c10::IValue(method_.owner()._ivalue()).visit([&](const c10::IValue& value) {
      if (value.isTensor()) {
        hash = c10::hash_combine(hash, hash_tensor_state(value.toTensor()));
      } else if (value.isList()) {
        hash = c10::hash_combine(hash, value.toListRef().size());
      } else if (value.isGenericDict()) {
        hash = c10::hash_combine(hash, value.toGenericDict().size());
      } else if (value.isScalar() || value.isString()) {
        hash = c10::get_hash(hash, c10::str(value));
      }
      return false;  // Visit the value's items too.
    });
    return hash;
  }

 private:
  torch::jit::Method method_;
  c10::FunctionSchema schema_;
  SideEffects effects_;
  bool uses_autograd_;
};

}  // namespace

std::shared_ptr<const Model> load_torchscript(const LoadOptions& options) {
  // Without profiling, torch uses its simple executor, which never recompiles a graph into fused
  // kernels that round differently. Turning the optimiser off instead would also skip the pass that
  // implements torch.autocast.
  torch::jit::getProfilingMode() = false;
  return std::make_shared<TorchScriptModel>(options);
}

}  // namespace sceneops::serving
