// How failures become one-line messages. sceneops-run words its own errors with these too.

#pragma once

#include <c10/util/StringUtil.h>

#include <exception>
#include <string>
#include <string_view>

#include "ops/common/export.h"
#include "sceneops/predictor.h"

namespace sceneops::serving {

using Error = PredictorError;

/// Throws an Error whose message is `parts`, streamed one after another.
template <typename Exception = Error, typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Exception(c10::str(parts...));
}

/// The line of a torch message that states the cause, without tracebacks or source listings.
SCENEOPS_API std::string cause_line(std::string_view message);

/// Any exception as one printable line.
SCENEOPS_API std::string describe(const std::exception& error);

/// Returns `action()`. If that throws, fails with "subject: cause".
template <typename Action>
auto with_context(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    fail(subject, ": ", describe(error));
  }
}

/// Fails because a model calls an operator that this process has not registered.
[[noreturn]] void fail_for_operator(std::string_view name);

}  // namespace sceneops::serving
