#include "runner/method_effects.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>

#include <unordered_set>

namespace sceneops::runner {
namespace {

using Operations = std::unordered_set<c10::Symbol>;

void collect_operations(torch::jit::Graph& graph, Operations& operations);

void collect_operations(torch::jit::Block& block, Operations& operations) {
  for (torch::jit::Node* node : block.nodes()) {
    // Other objects, such as torchvision's ImageList, are mostly the call's own.
    if (node->kind() != c10::prim::SetAttr || node->input(0)->type()->is_module()) {
      operations.insert(node->kind());
    }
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
  if (operations.contains(c10::prim::CallMethod)) {
    for (const torch::jit::Module& module : method.owner().modules()) {
      for (const torch::jit::Method& candidate : module.get_methods()) {
        collect_operations(*candidate.graph(), operations);
      }
    }
  }
  return {.uses_autograd = operations.contains(c10::Symbol::aten("grad")) ||
                           operations.contains(c10::Symbol::aten("backward")),
          .assigns_attributes = operations.contains(c10::prim::SetAttr)};
}

}  // namespace sceneops::runner
