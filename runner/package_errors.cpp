#include "runner/package_errors.h"

#include <iostream>
#include <optional>
#include <streambuf>
#include <string>
#include <string_view>

#include "runner/error.h"

#if __has_include(<torch/csrc/shim_exception_state.h>)
#include <torch/csrc/shim_exception_state.h>
#define SCENEOPS_TORCH_KEEPS_FAILURES
#endif

namespace sceneops::runner {
namespace {

thread_local std::string* held_text = nullptr;

// Sends each thread's text to its held_text, if it has one.
class HoldingBuffer : public std::streambuf {
 public:
  HoldingBuffer() : original_(std::cerr.rdbuf(this)) {}
  HoldingBuffer(const HoldingBuffer&) = delete;
  HoldingBuffer(HoldingBuffer&&) = delete;
  HoldingBuffer& operator=(const HoldingBuffer&) = delete;
  HoldingBuffer& operator=(HoldingBuffer&&) = delete;
  ~HoldingBuffer() override { std::cerr.rdbuf(original_); }

 protected:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    if (held_text == nullptr) {
      return original_->sputn(text, size);
    }
    held_text->append(text, static_cast<size_t>(size));
    return size;
  }

  int_type overflow(int_type code) override {
    if (code == traits_type::eof()) {
      return traits_type::not_eof(code);
    }
    const char character = traits_type::to_char_type(code);
    return xsputn(&character, 1) == 1 ? code : traits_type::eof();
  }

  int sync() override { return original_->pubsync(); }

 private:
  std::streambuf* original_;
};

// Takes the message of this thread's last failed call from a package into torch, where torch keeps
// it and does not print it.
std::string take_kept_failure() {
#ifdef SCENEOPS_TORCH_KEEPS_FAILURES
  namespace state = torch::csrc::shim::details;
  std::string message = state::get_torch_exception_what_without_backtrace();
  state::set_torch_exception_what_without_backtrace("");
  return message;
#else
  return "";
#endif
}

std::optional<std::string> cause_after(std::string_view text, std::string_view mark) {
  const size_t start = text.find(mark);
  if (start == std::string_view::npos) {
    return std::nullopt;
  }
  return cause_line(text.substr(start + mark.size()));
}

// The package's own checks count "input_handles[0]" from zero.
std::string name_input(const std::string& cause) {
  constexpr std::string_view kPrefix = "input_handles[";
  if (!cause.starts_with(kPrefix)) {
    return cause;
  }
  const int index = std::stoi(cause.substr(kPrefix.size()));
  return c10::str("input ", index + 1, cause.substr(cause.find(']') + 1));
}

}  // namespace

void with_package_errors(const std::function<void()>& action) {
  static HoldingBuffer buffer;
  std::string text;
  std::optional<std::string> thrown;
  held_text = &text;
  try {
    action();
  } catch (const std::exception& error) {
    thrown = describe(error);
  }
  held_text = nullptr;

  // The first failure is the cause of any others.
  if (const std::string kept = take_kept_failure(); !kept.empty()) {
    fail(cause_line(kept));
  }
  if (const auto cause = cause_after(text, "Exception in aoti_torch: ")) {
    fail(*cause);
  }
  if (thrown) {
    fail(name_input(cause_after(text, "Error: ").value_or(*thrown)));
  }
  if (!text.empty()) {
    std::cerr << text;
  }
}

}  // namespace sceneops::runner
