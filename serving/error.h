#pragma once

#include <c10/util/StringUtil.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sceneops::serving {

/// A failure whose message is already written for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A package has no model of the name that was asked for.
struct UnknownModelError : Error {
  UnknownModelError(const std::string& name, const std::string& available)
      : Error("has no model '" + name + "'; it has " + available),
        name(name),
        available(available) {}
  std::string name;
  std::string available;
};

/// A package was compiled for another kind of device.
struct WrongDeviceError : Error {
  WrongDeviceError(const std::string& compiled_for, const std::string& wanted)
      : Error("was compiled for " + compiled_for + ", not for " + wanted),
        compiled_for(compiled_for) {}
  std::string compiled_for;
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

}  // namespace sceneops::serving
