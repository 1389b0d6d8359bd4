#include "serving/package_failures.h"

#include <string>
#include <utility>

#include "serving/error.h"

#if __has_include(<torch/csrc/shim_exception_state.h>)
#include <torch/csrc/shim_exception_state.h>
#define SCENEOPS_TORCH_STORES_FAILURES
#endif

namespace sceneops::serving {
namespace {

#ifdef SCENEOPS_TORCH_STORES_FAILURES

std::string take_failure() {
  namespace state = torch::csrc::shim::details;
  const std::string message = state::get_torch_exception_what_without_backtrace();
  state::set_torch_exception_what_without_backtrace("");
  return cause_line(message);
}

#else

thread_local std::string operator_failure;

std::string take_failure() {
  return std::exchange(operator_failure, "");
}

class Witness final : public torch::aot_inductor::ProxyExecutor {
 public:
  explicit Witness(ProxyExecutor& executor) : executor_(executor) {}

  void call_function(int node, int int_count, int64_t* ints, int tensor_count,
                     AtenTensorHandle* tensors) override {
    if (!operator_failure.empty()) return;
    try {
      executor_.call_function(node, int_count, ints, tensor_count, tensors);
    } catch (const std::exception& error) {
      operator_failure = describe(error);  // Thrown on, it would only be printed.
    }
  }

 private:
  ProxyExecutor& executor_;
};

struct RunnerAccess : torch::inductor::AOTIModelContainerRunner {
  using AOTIModelContainerRunner::proxy_executor_handle_;
};

#endif

}  // namespace

std::shared_ptr<void> watch_operators(
    [[maybe_unused]] torch::inductor::AOTIModelContainerRunner& runner) {
#ifndef SCENEOPS_TORCH_STORES_FAILURES
  using torch::aot_inductor::ProxyExecutor;
  if (AOTIProxyExecutorHandle& handle = runner.*&RunnerAccess::proxy_executor_handle_) {
    const std::shared_ptr<ProxyExecutor> witness =
        std::make_shared<Witness>(*reinterpret_cast<ProxyExecutor*>(handle));
    handle = reinterpret_cast<AOTIProxyExecutorHandle>(witness.get());
    return witness;
  }
#endif
  return nullptr;
}

void with_package_failures(const std::function<void()>& action) {
  take_failure();  // Another loader's, on this thread.
  try {
    action();
  } catch (const std::exception& error) {
    const std::string cause = take_failure();
    fail(cause.empty() ? describe(error) : cause);
  }
  if (const std::string cause = take_failure(); !cause.empty()) fail(cause);
}

}  // namespace sceneops::serving
