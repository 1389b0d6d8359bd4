#include "runner/torch_output.h"

#include <iostream>
#include <optional>
#include <streambuf>

#include "serving/error.h"

namespace sceneops::runner {
namespace {

thread_local std::string* captured_text = nullptr;

// Stands in for std::cerr's buffer. A thread's text goes to its captured_text, if that is set.
class CapturingBuffer : public std::streambuf {
 public:
  CapturingBuffer() : original_(std::cerr.rdbuf(this)) {}
  CapturingBuffer(const CapturingBuffer&) = delete;
  CapturingBuffer& operator=(const CapturingBuffer&) = delete;
  ~CapturingBuffer() override { std::cerr.rdbuf(original_); }

 protected:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    if (captured_text == nullptr) {
      return original_->sputn(text, size);
    }
    captured_text->append(text, static_cast<size_t>(size));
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

}  // namespace

void with_printed_causes(const std::function<void()>& action) {
  static CapturingBuffer buffer;
  std::string text;
  std::optional<std::string> thrown;
  captured_text = &text;
  try {
    action();
  } catch (const std::exception& error) {
    thrown = serving::describe(error);
  }
  captured_text = nullptr;
  if (!thrown) {
    if (!text.empty()) std::cerr << text;
    return;
  }
  const bool lacks_cause = thrown->find("API call failed") != std::string::npos;
  for (const std::string_view mark : {"Exception in aoti_torch: ", "Error: "}) {
    const size_t start = text.find(mark);
    if (lacks_cause && start != std::string::npos) {
      serving::fail(thrown->substr(0, thrown->find(": ")), ": ",
                    serving::cause_line(text.substr(start + mark.size())));
    }
  }
  serving::fail(*thrown);
}

}  // namespace sceneops::runner
