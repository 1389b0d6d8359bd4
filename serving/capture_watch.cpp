#include "serving/capture_watch.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string_view>

namespace sceneops::serving {
namespace {

thread_local CaptureWatch* active_watch = nullptr;

bool has_tensor_on(const at::RecordFunction& call, c10::DeviceType device) {
  return std::ranges::any_of(call.inputs(), [&](const c10::IValue& input) {
    return input.isTensor() && input.toTensor().defined() &&
           input.toTensor().device().type() == device;
  });
}

// These are tagged as random, but are so only in training. Their capture then fails.
bool is_random_only_in_training(std::string_view name) {
  return std::ranges::any_of(std::array{"dropout", "attention", "rnn", "lstm", "gru", "rrelu"},
                             [&](const char* part) { return name.find(part) != name.npos; });
}

std::string find_obstacle(const at::RecordFunction& call) {
  const std::optional<c10::OperatorName> name = call.operator_name();
  const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!handle) return "";
  if (handle->hasTag(at::Tag::nondeterministic_seeded) && !is_random_only_in_training(name->name)) {
    return name->name + " draws random numbers";
  }
  if (!has_tensor_on(call, c10::kCUDA)) return "";
  if (name->name == "aten::copy_" && has_tensor_on(call, c10::kCPU)) {
    return "the model copies between the host and the GPU";
  }
  // Indexing waits only for a mask, and then calls nonzero.
  const bool is_sized_by_data =
      handle->hasTag(at::Tag::dynamic_output_shape) && name->name != "aten::index";
  const bool waits =
      is_sized_by_data || handle->hasTag(at::Tag::data_dependent_output) ||
      (name->name.starts_with("sceneops::") && handle->hasTag(at::Tag::cudagraph_unsafe));
  return waits ? name->name + " waits for the GPU" : "";
}

}  // namespace

CaptureWatch::CaptureWatch()
    : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(enter).needsInputs(true).scopes(
          {at::RecordScope::FUNCTION}))) {
  active_watch = this;
}

CaptureWatch::~CaptureWatch() {
  active_watch = nullptr;
  at::removeCallback(handle_);
}

std::unique_ptr<at::ObserverContext> CaptureWatch::enter(const at::RecordFunction& call) {
  if (active_watch != nullptr && active_watch->obstacle_.empty()) {
    active_watch->obstacle_ = find_obstacle(call);
  }
  return nullptr;
}

}  // namespace sceneops::serving
