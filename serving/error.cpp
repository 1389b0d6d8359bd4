#include "serving/error.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cctype>
#include <new>

namespace sceneops::serving {
namespace {

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view take_nonblank_line(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  const std::string_view line = take_line(text);
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

// True for "RuntimeError: ..." and "builtins.ValueError: ...".
bool starts_with_exception_name(std::string_view text) {
  const auto name_end = std::find_if_not(text.begin(), text.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.';
  });
  return name_end != text.begin() && std::string_view(name_end, text.end()).starts_with(": ");
}

// The interpreter puts the cause last, below source listings that mark each call with an arrow.
std::string_view skip_traceback(std::string_view message) {
  if (!message.starts_with("The following operation failed in the TorchScript interpreter")) {
    return message;
  }
  const size_t last_arrow = message.rfind("<--- HERE");  // A step may have no source.
  std::string_view rest = message.substr(last_arrow == std::string_view::npos ? 0 : last_arrow);
  for (; !rest.empty(); take_line(rest)) {
    if (starts_with_exception_name(rest)) {
      return rest;
    }
  }
  return message;
}

}  // namespace

std::string cause_line(std::string_view message) {
  std::string_view rest = skip_traceback(message);
  for (const std::string_view noise : {"RuntimeError: ", "builtins."}) {
    if (rest.starts_with(noise) && rest.size() > noise.size() + 1) {
      rest.remove_prefix(noise.size());
    }
  }
  std::string line(take_nonblank_line(rest));
  // After a closing colon, the cause is on the next line.
  if (line.ends_with(':')) {
    if (const std::string_view next = take_nonblank_line(rest); !next.empty()) {
      line.append(" ").append(next);
    }
  }
  return line;
}

std::string describe(const std::exception& error) {
  std::string line;
  if (dynamic_cast<const Error*>(&error) != nullptr) {
    line = error.what();
  } else if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    line = "out of memory";
  } else if (const auto* torch_error = dynamic_cast<const c10::Error*>(&error)) {
    line = cause_line(torch_error->what_without_backtrace());
  } else {
    line = cause_line(error.what());
  }
  // Messages quote file names and file contents, which may hold anything.
  std::replace_if(
      line.begin(), line.end(), [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  return line;
}

void fail_for_operator(std::string_view name) {
  fail("calls ", name, ", which this process lacks; ",
       name.starts_with("torchvision::") ? "`sceneops convert` rewrites the file to use sceneops"
                                         : "load the library that defines it first");
}

}  // namespace sceneops::serving
