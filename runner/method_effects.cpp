#include "runner/method_effects.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>

#include <algorithm>
#include <unordered_set>

namespace sceneops::runner {
namespace {

// Values are not traced to their owners: a container of a type that some attribute holds may be the
// model's own. Others, such as torchvision's ImageList, belong to the call.
struct Operations {
  std::unordered_set<c10::Symbol> kinds;
  std::vector<c10::TypePtr> held_types;
  std::vector<c10::TypePtr> changed_types;

  void hold(const c10::TypePtr& type) {
    if (type->is_module()) return;
    held_types.push_back(type);
    for (const c10::TypePtr& inner : type->containedTypes()) hold(inner);
  }

  void note(const torch::jit::Node& node) {
    kinds.insert(node.kind());
    if (node.kind() == c10::prim::GetAttr && node.input(0)->type()->is_module()) {
      hold(node.output()->type());
    }
    if (node.inputs().empty()) return;
    const c10::TypePtr& first = node.input(0)->type();
    const bool is_container = first->castRaw<c10::ListType>() || first->castRaw<c10::DictType>();
    const c10::FunctionSchema* const schema = is_container ? node.maybeSchema() : nullptr;
    if (node.kind() == c10::prim::SetAttr || (schema && schema->is_mutable())) {
      changed_types.push_back(first);
    }
  }

  bool change_the_model() const {
    return std::ranges::any_of(changed_types, [&](const c10::TypePtr& changed) {
      return changed->is_module() || std::ranges::any_of(held_types, [&](const c10::TypePtr& held) {
               return *held == *changed;
             });
    });
  }
};

void collect_operations(torch::jit::Graph& graph, Operations& operations);

void collect_operations(torch::jit::Block& block, Operations& operations) {
  for (torch::jit::Node* node : block.nodes()) {
    operations.note(*node);
    for (torch::jit::Block* inner : node->blocks()) {
      collect_operations(*inner, operations);
    }
    if (node->hasAttribute(c10::attr::Subgraph)) {  // The body of a torch.jit.fork.
      collect_operations(*node->g(c10::attr::Subgraph), operations);
    }
  }
}

void collect_operations(torch::jit::Graph& graph, Operations& operations) {
  const std::shared_ptr<torch::jit::Graph> inlined = graph.copy();
  torch::jit::Inline(*inlined);
  collect_operations(*inlined->block(), operations);
}

}  // namespace

MethodEffects find_effects(const torch::jit::Method& method) {
  Operations operations;
  collect_operations(*method.graph(), operations);
  // A call that survives inlining goes through an interface, so it may reach any submodule.
  if (operations.kinds.contains(c10::prim::CallMethod)) {
    for (const torch::jit::Module& module : method.owner().modules()) {
      for (const torch::jit::Method& candidate : module.get_methods()) {
        collect_operations(*candidate.graph(), operations);
      }
    }
  }
  return {.uses_autograd = operations.kinds.contains(c10::Symbol::aten("grad")) ||
                           operations.kinds.contains(c10::Symbol::aten("backward")),
          .assigns_attributes = operations.change_the_model()};
}

}  // namespace sceneops::runner
