#include "ops/common/torch/deferred_checks.h"

#include <utility>

namespace sceneops {
namespace {

thread_local DeferredChecks* collector = nullptr;

}  // namespace

DeferredChecks::DeferredChecks() : outer_(std::exchange(collector, this)) {}

DeferredChecks::~DeferredChecks() {
  collector = outer_;
}

bool DeferredChecks::are_collected() {
  return collector != nullptr;
}

void DeferredChecks::defer(const at::Tensor& passed) {
  if (collector != nullptr) collector->outcomes_.push_back(passed);
}

}  // namespace sceneops
