// Takes the cause of a failure from a package's compiled code to its caller. Packages are compiled
// with this text before their own, and use only torch's C interface.

#include <torch/csrc/inductor/aoti_runtime/utils.h>

#include <exception>
#include <stdexcept>
#include <string>

#if __has_include(<torch/csrc/shim_exception_state.h>)
#define SCENEOPS_TORCH_KEEPS_FAILURES
extern "C" const char* torch_exception_get_what_without_backtrace();
#endif

namespace sceneops_guard {

#ifndef SCENEOPS_TORCH_KEEPS_FAILURES
// What an AOTIProxyExecutorHandle points to in the releases whose C interface only logs a failure.
// Torch's declaration comes with all of ATen's core, which takes seconds to compile.
struct ProxyExecutor {
  virtual ~ProxyExecutor() = default;
  virtual void call_function(int node, int int_count, int64_t* ints, int tensor_count,
                             AtenTensorHandle* tensors) = 0;
};
#endif

namespace {

// Calls a custom operator, and throws its message if it fails.
[[maybe_unused]] AOTITorchError call_operator(AOTIProxyExecutorHandle executor, int node,
                                              int int_count, int64_t* ints, int tensor_count,
                                              AtenTensorHandle* tensors) {
#ifdef SCENEOPS_TORCH_KEEPS_FAILURES
  if (aoti_torch_proxy_executor_call_function(executor, node, int_count, ints, tensor_count,
                                              tensors) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error(torch_exception_get_what_without_backtrace());
  }
#else
  if (executor == nullptr) {
    throw std::runtime_error("the package calls custom operators, but has no proxy executor");
  }
  reinterpret_cast<ProxyExecutor*>(executor)->call_function(node, int_count, ints, tensor_count,
                                                            tensors);
#endif
  return AOTI_TORCH_SUCCESS;
}

// Where the entry point that this thread is in wants the cause. A pointer, since a thread-local
// with a destructor would keep the package from being unloaded.
thread_local std::string* cause_of_failure = nullptr;

// Keeps the exception being handled from passing through torch's container of models, which would
// then never wake the threads that wait for this one's model.
void hold_failure(const std::exception& error) {
  if (cause_of_failure == nullptr) {
    throw;
  }
  const std::string message = error.what();
  *cause_of_failure = message.substr(0, message.find("\nException raised from "));
  if (cause_of_failure->empty()) {
    *cause_of_failure = "an operator failed, and gave no message";
  }
}

}  // namespace
}  // namespace sceneops_guard
