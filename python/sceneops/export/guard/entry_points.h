// The functions through which loaders run a package. Packages are compiled with this text after
// their own, whose functions of these names are renamed.

#include <utility>

namespace sceneops_guard {
namespace {

template <typename Run, typename... Arguments>
AOTIRuntimeError run_and_report(Run run, Arguments... arguments) {
  struct Scope {
    std::string cause;
    std::string* outer = std::exchange(cause_of_failure, &cause);
    ~Scope() { cause_of_failure = outer; }
  } scope;
  const AOTIRuntimeError status = run(arguments...);
  const std::string& cause = scope.cause;
  if (cause.empty()) {
    return status;
  }
#ifdef AOTI_RUNTIME_TRY
  AOTI_RUNTIME_TRY({ throw std::runtime_error(cause); })  // The loader fetches the message.
#else
  // A status would reach the caller as "API call failed". Torch throws from here too.
  throw std::runtime_error(cause);
#endif
}

}  // namespace
}  // namespace sceneops_guard

extern "C" AOTIRuntimeError AOTInductorModelContainerRun(
    AOTInductorModelContainerHandle container, AtenTensorHandle* inputs, size_t input_count,
    AtenTensorHandle* outputs, size_t output_count, AOTInductorStreamHandle stream,
    AOTIProxyExecutorHandle executor) {
  return sceneops_guard::run_and_report(unguarded_AOTInductorModelContainerRun, container, inputs,
                                        input_count, outputs, output_count, stream, executor);
}

extern "C" AOTIRuntimeError AOTInductorModelContainerRunSingleThreaded(
    AOTInductorModelContainerHandle container, AtenTensorHandle* inputs, size_t input_count,
    AtenTensorHandle* outputs, size_t output_count, AOTInductorStreamHandle stream,
    AOTIProxyExecutorHandle executor) {
  return sceneops_guard::run_and_report(unguarded_AOTInductorModelContainerRunSingleThreaded,
                                        container, inputs, input_count, outputs, output_count,
                                        stream, executor);
}
