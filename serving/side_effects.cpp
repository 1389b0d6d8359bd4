#include "serving/side_effects.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir_views.h>
#include <torch/csrc/jit/passes/inliner.h>

#include <algorithm>
#include <unordered_set>

namespace sceneops::serving {
namespace {

// Whether the call itself made this list, dict or object, so that it is no attribute.
bool is_local(torch::jit::Value& value, std::unordered_set<torch::jit::Value*>& seen) {
  if (!seen.insert(&value).second) return true;  // Carried round a loop.
  torch::jit::Node& node = *value.node();
  const c10::Symbol kind = node.kind();
  if (kind == c10::prim::ListConstruct || kind == c10::prim::DictConstruct ||
      kind == c10::prim::CreateObject || kind == c10::prim::Uninitialized || value.mustBeNone()) {
    return true;
  }
  if (kind == c10::prim::unchecked_cast) return is_local(*node.input(0), seen);
  if (kind == c10::prim::If) {
    return std::ranges::all_of(node.blocks(), [&](torch::jit::Block* branch) {
      return is_local(*branch->outputs()[value.offset()], seen);
    });
  }
  torch::jit::Node* const loop =
      kind == c10::prim::Param ? node.owningBlock()->owningNode() : &node;
  if (loop != nullptr && loop->kind() == c10::prim::Loop) {
    const torch::jit::LoopView view(loop);
    const size_t index = value.offset() - (kind == c10::prim::Param ? 1 : 0);  // After the counter.
    return is_local(*view.carriedInputs().at(index), seen) &&
           is_local(*view.bodyCarriedOutputs().at(index), seen);
  }
  const c10::FunctionSchema* const schema = node.maybeSchema();
  if (schema == nullptr || value.offset() >= schema->returns().size()) return false;
  const c10::AliasInfo* const alias = schema->returns()[value.offset()].alias_info();
  // An operator that returns what it changes, as `+=` does, takes that first.
  return alias == nullptr || (alias->isWrite() && is_local(*node.input(0), seen));
}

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
  // A changed list, dict or object of unknown origin counts if some attribute has its type.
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

  void record(torch::jit::Node& node) {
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
      std::unordered_set<torch::jit::Value*> seen;
      if (!is_local(*node.input(0), seen)) changed_types_.push_back(first);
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
