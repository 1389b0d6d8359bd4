#pragma once

#include <c10/util/StringUtil.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sceneops::runner {

/// A failure whose message is already written for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws an Error whose message is `parts`, streamed one after another.
template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(c10::str(parts...));
}

/// The line of a torch message that states the cause, without tracebacks or source listings.
std::string cause_line(std::string_view message);

/// Any exception as one printable line.
std::string describe(const std::exception& error);

/// Returns `action()`. If that throws, fails with "subject: cause".
template <typename Action>
auto with_context(std::string_view subject, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    fail(subject, ": ", describe(error));
  }
}

}  // namespace sceneops::runner
