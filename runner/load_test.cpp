#include "runner/load_test.h"

#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <iomanip>
#include <sstream>

#include "runner/call.h"
#include "runner/device.h"
#include "runner/error.h"
#include "runner/expectation.h"
#include "runner/workers.h"

namespace sceneops::runner {
namespace {

// Enough for each stream's cache of memory to settle, so that later growth means a leak.
constexpr size_t kSettlingCalls = 5;

Expectation run_alone(const Model& model, std::span<const Input> inputs, c10::Device device,
                      size_t calls) {
  const auto next = [&] { return flatten_results(timed_call(model, inputs, device).returned); };
  const size_t initial_state = model.digest_state();
  Expectation expectation{.first = flatten_results(first_call(model, inputs, device).returned),
                          .digests = {}};

  if (model.assigns_attributes || model.digest_state() != initial_state) {
    expectation.digests.push_back(digest_results(expectation.first));
    while (expectation.digests.size() < calls) {
      expectation.digests.push_back(digest_results(next()));
    }
    return expectation;
  }
  const std::vector<Result> second = next();
  try {
    require_equal(second, expectation.first);
  } catch (const Error& error) {
    fail("--threads needs results that repeat, but in a second call on one thread ", error.what(),
         "; unless the model draws random numbers, try --deterministic");
  }
  return expectation;
}

struct Caller {
  Model model;  // Copies of a Model share all that it loaded.
  c10::Stream stream;
};

std::vector<Caller> make_callers(const Model& model, const ModelRequest& request, bool has_state) {
  ModelRequest for_one = request;
  for_one.callers = 1;
  // Torch's interface for any device needs no CUDA header. On the CPU its streams do nothing.
  const c10::impl::VirtualGuardImpl backend(request.device.type());
  std::vector<Caller> callers;
  callers.reserve(request.callers);
  for (size_t i = 0; i < request.callers; ++i) {
    callers.push_back(
        {has_state ? load_model(for_one) : model, backend.getNewStream(request.device)});
  }
  synchronize(request.device);  // The new streams would not wait for the weights to arrive.
  return callers;
}

}  // namespace

LoadTest run_load_test(const Model& model, const ModelRequest& request,
                       std::span<const Input> inputs, size_t repeat) {
  // Sums round by how they are split, so every thread must start with the same number of helpers.
  at::init_num_threads();
  const Expectation expectation = run_alone(model, inputs, request.device, kSettlingCalls + repeat);
  const std::vector<Caller> callers = make_callers(model, request, expectation.has_state());

  LoadTest test;
  test.results = expectation.first;
  test.threads = callers.size();
  test.has_state = expectation.has_state();
  test.latencies.resize(callers.size() * repeat);

  Workers workers(callers.size());
  const auto make_calls = [&](size_t begin, size_t end) {
    workers.run([&](size_t thread) {
      const Caller& caller = callers[thread];
      const c10::StreamGuard stream_guard(caller.stream);
      for (size_t i = begin; i < end && !workers.has_failed(); ++i) {
        with_context(c10::str("thread ", thread + 1, ", call ", i + 1), [&] {
          const Call call = timed_call(caller.model, inputs, caller.stream);
          expectation.check(flatten_results(call.returned), i);
          if (i >= kSettlingCalls) {
            test.latencies[thread * repeat + i - kSettlingCalls] = call.latency;
          }
        });
      }
    });
  };
  workers.run([](size_t /*thread*/) { at::init_num_threads(); });
  make_calls(0, kSettlingCalls);

  test.memory_before = measure_memory(request.device);
  const auto start = std::chrono::steady_clock::now();
  make_calls(kSettlingCalls, kSettlingCalls + repeat);
  test.duration = std::chrono::steady_clock::now() - start;
  test.memory_after = measure_memory(request.device);
  return test;
}

std::string summarize_load_test(const LoadTest& test, c10::Device device) {
  const size_t calls = test.latencies.size();
  const double seconds = std::chrono::duration<double>(test.duration).count();
  std::ostringstream text;
  text << "latency on " << device << ": " << summarize_tail_latency(test.latencies) << '\n';
  text << "throughput: " << std::fixed << std::setprecision(2)
       << static_cast<double>(calls) / seconds << " calls/s from " << test.threads
       << (test.threads == 1 ? " thread\n" : " threads\n");
  text << "results: " << calls << " of " << calls << " equal the single-threaded ones\n";
  if (test.has_state) {
    text << "state: the model writes to itself, so each thread ran a copy of its own\n";
  }
  for (size_t i = 0; i < test.memory_after.size(); ++i) {
    text << summarize_growth(test.memory_before[i], test.memory_after[i]) << '\n';
  }
  return text.str();
}

}  // namespace sceneops::runner
