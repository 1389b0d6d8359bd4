#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sceneops::runner {

/// The files behind one argument of the method: a single file, or any number after --list.
struct InputFiles {
  std::vector<std::filesystem::path> paths;
  bool is_list = false;

  bool operator==(const InputFiles&) const = default;
};

struct Options {
  std::filesystem::path model;
  std::vector<InputFiles> inputs;
  std::filesystem::path output;
  std::string method = "forward";
  c10::Device device = c10::kCPU;  ///< A CUDA device always has an index.
  int repeat = 1;
  std::optional<int> threads;
  bool deterministic = false;
  bool from_host = false;
  bool no_graphs = false;
  bool help = false;  ///< If set, the other fields mean nothing.
};

/// Parses the words after the program's name. Throws Error; touches no file and no device.
Options parse_options(std::span<const std::string_view> words);

/// The text that --help prints.
std::string_view usage();

}  // namespace sceneops::runner
