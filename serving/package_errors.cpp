#include "serving/package_errors.h"

#include <sys/utsname.h>

#include <iostream>
#include <optional>
#include <streambuf>

#include "serving/error.h"

#if __has_include(<torch/csrc/shim_exception_state.h>)
#include <torch/csrc/shim_exception_state.h>
#define SCENEOPS_TORCH_STORES_FAILURES
#endif

namespace sceneops::serving {
namespace {

std::string recorded(const PackageMetadata& metadata, const std::string& key) {
  const auto entry = metadata.find(key);
  return entry == metadata.end() ? "" : entry->second;
}

bool lacks_instructions([[maybe_unused]] std::string_view instructions) {
#ifdef __x86_64__
  return (instructions.starts_with("AVX512") && !__builtin_cpu_supports("avx512f")) ||
         (instructions.starts_with("AVX2") && !__builtin_cpu_supports("avx2"));
#else
  return false;
#endif
}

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

// Newer releases of torch store the message of a package's last failed call, and do not print it.
std::string take_stored_failure() {
#ifdef SCENEOPS_TORCH_STORES_FAILURES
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

// Turns torch's "input_handles[0]" into "input 1".
std::string name_input(const std::string& cause) {
  constexpr std::string_view kPrefix = "input_handles[";
  if (!cause.starts_with(kPrefix)) {
    return cause;
  }
  const int index = std::stoi(cause.substr(kPrefix.size()));
  return c10::str("input ", index + 1, cause.substr(cause.find(']') + 1));
}

}  // namespace

void check_package_target(const PackageMetadata& metadata, c10::Device device) {
  const std::string wanted = c10::DeviceTypeName(device.type(), /*lower_case=*/true);
  const std::string compiled = recorded(metadata, "AOTI_DEVICE_KEY");
  if (!compiled.empty() && compiled != wanted) {
    throw WrongDeviceError(compiled, wanted);
  }
  utsname system{};
  const std::string machine = recorded(metadata, "AOTI_MACHINE");
  if (!machine.empty() && ::uname(&system) == 0 && machine != system.machine) {
    fail("was compiled for ", machine, ", not for ", std::string(system.machine),
         "; export it again here");
  }
  const std::string instructions = recorded(metadata, "AOTI_CPU_ISA");
  if (device.is_cpu() && lacks_instructions(instructions)) {
    fail("was compiled for ", instructions, ", which this processor lacks; export it again here");
  }
}

std::string wrong_gpu_note(const PackageMetadata& metadata, std::string_view cause) {
  const std::string capability = recorded(metadata, "AOTI_COMPUTE_CAPABILITY");
  // When one of our operators has no code for the GPU, its message does not mention the driver.
  const bool lacks_kernel = cause.find("CUDA driver error") != std::string_view::npos &&
                            cause.find("kernel image") != std::string_view::npos;
  if (!lacks_kernel || capability.empty()) {
    return "";
  }
  return c10::str("; the package was compiled for sm_", capability, ", so export it again here");
}

std::string with_package_errors(const std::function<void()>& action) {
  static CapturingBuffer buffer;
  std::string text;
  std::optional<std::string> thrown;
  captured_text = &text;
  try {
    action();
  } catch (const std::exception& error) {
    thrown = describe(error);
  }
  captured_text = nullptr;

  // The first failure is the cause of any others.
  if (const std::string stored = take_stored_failure(); !stored.empty()) {
    fail(cause_line(stored));
  }
  if (const auto cause = cause_after(text, "Exception in aoti_torch: ")) {
    fail(*cause);
  }
  if (thrown) {
    fail(name_input(cause_after(text, "Error: ").value_or(*thrown)));
  }
  return text;
}

}  // namespace sceneops::serving
