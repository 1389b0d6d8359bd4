// sceneops-run: loads a model and its inputs, calls it, writes the results and prints the latency.

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iomanip>
#include <iostream>

#include "runner/load_test.h"
#include "runner/npy.h"
#include "runner/options.h"
#include "runner/output.h"
#include "runner/timing.h"
#include "serving/device.h"
#include "serving/error.h"
#include "serving/model.h"

namespace sceneops::runner {
namespace {

using serving::describe_tensor;
using serving::fail;
using serving::Placement;
using serving::with_context;

// The first calls load kernels, choose algorithms and grow the allocator's cache.
constexpr int kWarmUpCalls = 3;

// Where an option is the remedy for an error, this names it.
std::shared_ptr<const serving::Model> load(const Options& options, Placement placement) {
  try {
    return serving::load_model({.path = options.model,
                                .method = options.method,
                                .device = options.device,
                                .placement = placement,
                                .threads = static_cast<size_t>(options.threads.value_or(1)),
                                .log = [](const std::string& text) { std::cerr << text; }});
  } catch (const serving::UnknownModelError& error) {
    fail("has no model '", error.name, "' for --method; it has ", error.available);
  } catch (const serving::WrongDeviceError& error) {
    fail(error.what(), "; pass --device ", error.compiled_for, ", or export it again");
  }
}

std::vector<Input> read_inputs(const Options& options) {
  std::vector<Input> inputs;
  for (const InputFiles& files : options.inputs) {
    Input& input = inputs.emplace_back(Input{.arrays = {}, .is_list = files.is_list});
    for (const std::filesystem::path& path : files.paths) {
      input.arrays.push_back({path.string(), read_npy(path)});
    }
  }
  return inputs;
}

// The results are always the first call's, so --repeat does not change what a model with state
// writes.
Measurement measure(const serving::Model& model, std::span<const Input> inputs, int repeat) {
  Call first = first_call(model, inputs);
  std::vector<Result> results = flatten_results(first.returned);
  first.returned = {};  // Frees the device's memory for the calls to come.

  std::vector<Milliseconds> latencies;
  if (repeat == 1) {
    latencies.push_back(first.latency);
  } else {
    for (int i = 1; i < kWarmUpCalls; ++i) {
      timed_call(model, inputs);
    }
    for (int i = 0; i < repeat; ++i) {
      latencies.push_back(timed_call(model, inputs).latency);
    }
  }
  return {std::move(results), c10::str("latency on ", model.options().device, ": ",
                                       summarize_latency(latencies), "\n")};
}

// Most models need every tensor on the device. Some, such as torchvision's SSD, count on plain
// tensor attributes staying on the CPU, as they do under Module.to. The file does not say which.
Measurement load_and_measure(const Options& options) {
  const auto attempt = [&](Placement placement) {
    const auto model =
        with_context(options.model.string(), [&] { return load(options, placement); });
    const std::vector<Input> inputs = read_inputs(options);
    return options.threads ? run_load_test(model, inputs, static_cast<size_t>(options.repeat))
                           : measure(*model, inputs, options.repeat);
  };
  try {
    return attempt(Placement::kEveryTensor);
  } catch (const serving::Error& error) {
    const bool mixes_devices =
        std::string_view(error.what()).find("on the same device") != std::string_view::npos;
    if (!mixes_devices || options.device.is_cpu()) throw;
    try {
      return attempt(Placement::kParametersAndBuffers);
    } catch (const serving::Error&) {
      throw error;
    }
  }
}

void save(std::span<const Result> results, const Options& options) {
  std::vector<at::Tensor> arrays;
  for (const Result& result : results) {
    arrays.push_back(result.array);
  }
  std::vector<std::filesystem::path> inputs = {options.model};
  for (const InputFiles& files : options.inputs) {
    inputs.insert(inputs.end(), files.paths.begin(), files.paths.end());
  }
  write_outputs(options.output, arrays, inputs);
}

void print_results(std::span<const Result> results) {
  size_t name_width = 0;
  size_t array_width = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    name_width = std::max(name_width, output_name(i).size());
    array_width = std::max(array_width, describe_tensor(results[i].array).size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    std::cout << std::left << std::setw(static_cast<int>(name_width)) << output_name(i) << "  "
              << std::setw(static_cast<int>(array_width)) << describe_tensor(results[i].array)
              << "  " << results[i].place << '\n';
  }
}

void run(const Options& options) {
  with_context("--device " + options.device.str(), [&] { serving::check_device(options.device); });
  // Tensors that the model creates on plain "cuda" must land on the chosen device too.
  const c10::DeviceGuard device_guard(options.device);
  at::globalContext().setDeterministicAlgorithms(options.deterministic, /*warn_only=*/false);
  // Some of cuDNN's algorithms add with atomics, and results from threads are compared bit for bit.
  at::globalContext().setDeterministicCuDNN(options.deterministic || options.threads.has_value());

  const Measurement measurement = load_and_measure(options);
  save(measurement.results, options);
  print_results(measurement.results);
  std::cout << measurement.summary;
}

}  // namespace
}  // namespace sceneops::runner

int main(int argc, char** argv) {
  using namespace sceneops;
  constexpr int kUsageError = 2;
  // A file size limit should fail a write, which is cleaned up, rather than kill the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  serving::enable_package_checks();

  runner::Options options;
  try {
    options = runner::parse_options(std::vector<std::string_view>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::cerr << "sceneops-run: " << serving::describe(error) << " (see --help)\n";
    return kUsageError;
  }

  try {
    if (options.help) {
      std::cout << runner::usage();
    } else {
      runner::run(options);
    }
    if (!std::cout.flush()) {
      serving::fail("cannot write to standard output");
    }
  } catch (const std::exception& error) {
    std::cerr << "sceneops-run: " << serving::describe(error) << '\n';
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
