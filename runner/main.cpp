// sceneops-run: loads a model and its inputs, calls it, writes the results and prints the latency.

#include <ATen/Context.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iomanip>
#include <iostream>

#include "runner/caller.h"
#include "runner/load_test.h"
#include "runner/options.h"
#include "runner/output.h"
#include "runner/timing.h"
#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::runner {
namespace {

using serving::describe_tensor;

// The first calls load kernels, choose algorithms and capture a CUDA graph.
constexpr int kWarmUpCalls = 3;

// The results are always the first call's, so --repeat does not change what a model with state
// writes.
Measurement measure(const Options& options) {
  const Caller caller(options);
  Call first = caller.call();
  std::vector<Result> results = flatten_results(first.returned);
  first.returned = {};  // Frees the device's memory for the calls to come.

  std::vector<Milliseconds> latencies;
  std::string graphs;
  if (options.repeat == 1) {
    latencies.push_back(first.latency);
  } else {
    for (int i = 1; i < kWarmUpCalls; ++i) {
      caller.call();
    }
    for (int i = 0; i < options.repeat; ++i) {
      latencies.push_back(caller.call().latency);
    }
    graphs = summarize_graphs(caller.predictor());
  }
  return {std::move(results), c10::str("latency on ", options.device, ": ",
                                       summarize_latency(latencies), "\n", graphs)};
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
  at::globalContext().setDeterministicAlgorithms(options.deterministic, /*warn_only=*/false);
  // Some of cuDNN's algorithms add with atomics, and results from threads are compared bit for bit.
  at::globalContext().setDeterministicCuDNN(options.deterministic || options.threads.has_value());

  const Measurement measurement = options.threads ? run_load_test(options) : measure(options);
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
