#include "serving/side_effects.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>

#include <algorithm>
#include <unordered_set>

namespace sceneops::serving {
namespace {

class CodeSurvey {
 public:
  explicit CodeSurvey(const torch::jit::Method& method) {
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

  SideEffects effects() const {
    return {.changes_attributes = changes_attributes(),
            .uses_autograd = kinds_.contains(c10::Symbol::aten("grad")) ||
                             kinds_.contains(c10::Symbol::aten("backward")),
            .forks = kinds_.contains(c10::prim::fork),
            .prints = kinds_.contains(c10::prim::Print),
            .constants = constants_};
  }

 private:
  // This compares types and does no alias analysis: a changed list, dict or object counts if some
  // attribute has its type. Others, such as torchvision's ImageList, are local to the call.
  bool changes_attributes() const {
    return std::ranges::any_of(changed_types_, [&](const c10::TypePtr& changed) {
      const auto is_same = [&](const c10::TypePtr& type) { return *type == *changed; };
      return changed->is_module() || std::ranges::any_of(attribute_types_, is_same);
    });
  }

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
    if (node.kind() == c10::prim::Constant && node.hasAttribute(c10::attr::value) &&
        node.kindOf(c10::attr::value) == torch::jit::AttributeKind::t) {
      constants_.push_back(node.t(c10::attr::value));
    }
    if (node.inputs().empty()) return;
    const c10::TypePtr& first = node.input(0)->type();
    if (node.kind() == c10::prim::GetAttr && first->is_module()) {
      record_attribute(node.output()->type());
    }
    const bool is_container = first->castRaw<c10::ListType>() || first->castRaw<c10::DictType>();
    const c10::FunctionSchema* const schema = is_container ? node.maybeSchema() : nullptr;
    const bool calls_native_class = node.kind() == c10::prim::CallMethod &&
                                    first->castRaw<c10::ClassType>() && !first->is_module();
    if (node.kind() == c10::prim::SetAttr || calls_native_class ||
        (schema && schema->is_mutable())) {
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
  std::vector<at::Tensor> constants_;
};

}  // namespace

SideEffects find_side_effects(const torch::jit::Method& method) {
  return CodeSurvey(method).effects();
}

}  // namespace sceneops::serving
