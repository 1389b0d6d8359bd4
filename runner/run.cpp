#include "runner/run.h"

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <iomanip>

#include "runner/arguments.h"
#include "runner/call.h"
#include "runner/device.h"
#include "runner/error.h"
#include "runner/latency.h"
#include "runner/load_test.h"
#include "runner/model.h"
#include "runner/npy.h"
#include "runner/output.h"
#include "runner/results.h"

namespace sceneops::runner {
namespace {

// The first calls load kernels, choose algorithms and grow the allocator's cache.
constexpr int kWarmUpCalls = 3;

struct Outcome {
  std::vector<Result> results;
  std::string summary;
};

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
Outcome measure(const Model& model, std::span<const Input> inputs, const Options& options) {
  const auto call = [&] { return timed_call(model, inputs, options.device); };
  Call first = first_call(model, inputs, options.device);
  std::vector<Result> results = flatten_results(first.returned);
  first.returned = {};  // Frees the device's memory for the calls to come.

  std::vector<Milliseconds> latencies;
  if (options.repeat == 1) {
    latencies.push_back(first.latency);
  } else {
    for (int i = 1; i < kWarmUpCalls; ++i) {
      call();
    }
    for (int i = 0; i < options.repeat; ++i) {
      latencies.push_back(call().latency);
    }
  }
  return {std::move(results),
          c10::str("latency on ", options.device, ": ", summarize_latency(latencies), "\n")};
}

Outcome measure(const ModelRequest& request, const Options& options) {
  const Model model = load_model(request);
  const std::vector<Input> inputs = read_inputs(options);
  if (!options.threads) {
    return measure(model, inputs, options);
  }
  const LoadTest test = run_load_test(model, request, inputs, static_cast<size_t>(options.repeat));
  return {test.results, summarize_load_test(test, options.device)};
}

// Most models need every tensor on the device. Some, such as torchvision's SSD, count on plain
// tensor attributes staying on the CPU, as they do under Module.to. The file does not say which.
Outcome load_and_measure(const Options& options) {
  const auto attempt = [&](Placement placement) {
    const auto callers = static_cast<size_t>(options.threads.value_or(1));
    return measure({options.model, options.method, options.device, placement, callers}, options);
  };
  try {
    return attempt(Placement::kEveryTensor);
  } catch (const Error& error) {
    const bool mixes_devices =
        std::string_view(error.what()).find("on the same device") != std::string_view::npos;
    if (!mixes_devices || options.device.is_cpu()) throw;
    try {
      return attempt(Placement::kParametersAndBuffers);
    } catch (const Error&) {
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

void print_results(std::span<const Result> results, std::ostream& report) {
  size_t name_width = 0;
  size_t array_width = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    name_width = std::max(name_width, output_name(i).size());
    array_width = std::max(array_width, describe_array(results[i].array).size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    report << std::left << std::setw(static_cast<int>(name_width)) << output_name(i) << "  "
           << std::setw(static_cast<int>(array_width)) << describe_array(results[i].array) << "  "
           << results[i].place << '\n';
  }
}

}  // namespace

void run(const Options& options, std::ostream& report) {
  require_device(options.device);
  // Tensors that the model creates on plain "cuda" must land on the chosen device too.
  const c10::DeviceGuard device_guard(options.device);
  at::globalContext().setDeterministicAlgorithms(options.deterministic, /*warn_only=*/false);
  // Some of cuDNN's algorithms add with atomics, and results from threads are compared bit for bit.
  at::globalContext().setDeterministicCuDNN(options.deterministic || options.threads.has_value());

  const Outcome outcome = load_and_measure(options);
  save(outcome.results, options);

  print_results(outcome.results, report);
  report << outcome.summary;
}

}  // namespace sceneops::runner
