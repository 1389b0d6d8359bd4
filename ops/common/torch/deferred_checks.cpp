#include "ops/common/torch/deferred_checks.h"

#include <ATen/ops/_assert_async.h>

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

void DeferredChecks::defer_or_assert(const at::Tensor& passed, std::string_view message) {
  if (are_collected()) return defer(passed);
  at::_assert_async(passed, message);
}

}  // namespace sceneops
