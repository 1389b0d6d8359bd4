#include "runner/options.h"

#include <charconv>
#include <optional>

#include "serving/error.h"

namespace sceneops::runner {
namespace {

using serving::fail;

template <typename Integer>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value{};
  const char* const end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, value);
  return status == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

c10::Device parse_device(std::string_view text) {
  if (text == "cpu") {
    return c10::kCPU;
  }
  if (text == "cuda") {
    return {c10::kCUDA, 0};
  }
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const auto index = parse_integer<c10::DeviceIndex>(text.substr(kPrefix.size()));
    if (index && *index >= 0) {
      return {c10::kCUDA, *index};
    }
  }
  fail("--device takes cpu, cuda or cuda:INDEX, got '", text, "'");
}

int parse_repeat(std::string_view text) {
  const auto count = parse_integer<int>(text);
  if (!count || *count < 1) {
    fail("--repeat takes a positive integer, got '", text, "'");
  }
  return *count;
}

int parse_threads(std::string_view text) {
  constexpr int kMostThreads = 1024;
  const auto count = parse_integer<int>(text);
  if (!count || *count < 1 || *count > kMostThreads) {
    fail("--threads takes an integer from 1 to ", kMostThreads, ", got '", text, "'");
  }
  return *count;
}

bool is_option(std::string_view word) {
  return word.starts_with('-');
}

class Parser {
 public:
  explicit Parser(std::span<const std::string_view> words) : words_(words) {}

  Options parse() {
    while (!words_.empty() && !options_.help) {
      const std::string_view word = take_word();
      if (word == "-h" || word == "--help") {
        options_.help = true;
      } else if (word == "--list") {
        options_.inputs.push_back(take_list());
      } else if (word == "--deterministic") {
        options_.deterministic = true;
      } else if (word == "--from-host") {
        options_.from_host = true;
      } else if (word == "--no-graphs") {
        options_.no_graphs = true;
      } else if (word == "--") {
        // It only ends a --list, as any option does.
      } else if (is_option(word)) {
        set_option(word);
      } else if (word.empty()) {
        fail("a file name is empty");
      } else if (options_.model.empty()) {
        options_.model = word;
      } else {
        options_.inputs.push_back({.paths = {word}});
      }
    }
    if (!options_.help && options_.model.empty()) {
      fail("MODEL is missing");
    }
    if (!options_.help && options_.output.empty()) {
      fail("--output DIR is missing");
    }
    return options_;
  }

 private:
  [[nodiscard]] bool at_operand() const { return !words_.empty() && !is_option(words_.front()); }

  std::string_view take_word() {
    const std::string_view word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  InputFiles take_list() {
    InputFiles list{.paths = {}, .is_list = true};
    while (at_operand()) {
      list.paths.emplace_back(take_word());
    }
    return list;
  }

  // The value of "--name=value" or of "--name value".
  std::string_view take_value(std::string_view option) {
    if (const size_t equals = option.find('='); equals != std::string_view::npos) {
      return option.substr(equals + 1);
    }
    if (words_.empty() || words_.front().starts_with("--")) {
      fail(option, " needs a value");
    }
    return take_word();
  }

  void set_option(std::string_view option) {
    const std::string_view name = option.substr(0, option.find('='));
    if (name == "--output") {
      options_.output = take_value(option);
    } else if (name == "--method") {
      options_.method = take_value(option);
    } else if (name == "--device") {
      options_.device = parse_device(take_value(option));
    } else if (name == "--repeat") {
      options_.repeat = parse_repeat(take_value(option));
    } else if (name == "--threads") {
      options_.threads = parse_threads(take_value(option));
    } else {
      fail("unknown option ", option);
    }
  }

  std::span<const std::string_view> words_;
  Options options_;
};

}  // namespace

Options parse_options(std::span<const std::string_view> words) {
  return Parser(words).parse();
}

std::string_view usage() {
  return R"(usage: sceneops-run MODEL INPUT.npy... --output DIR [options]

Runs a TorchScript file (.pt) or an AOTInductor package (.pt2), and writes the
results to DIR as 0.npy, 1.npy, ...
Each INPUT feeds the next argument of the method; a 0-d array feeds a scalar.

  --output DIR        where the results go; created if missing
  --device DEVICE     cpu (the default), cuda or cuda:INDEX
  --method NAME       the method to call (default: forward), or a package's model
  --list A.npy B.npy  one argument that is a list of tensors; ends at the next option or at --
  --repeat N          warm up, then time N calls (default: one call, no warm-up)
  --threads N         make those calls from each of N threads, and check every result
  --from-host         time the copies of inputs from the host, and of results to it
  --no-graphs         never replay a CUDA graph
  --deterministic     allow only torch's repeatable algorithms
  -h, --help          show this text
)";
}

}  // namespace sceneops::runner
