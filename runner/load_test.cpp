#include "runner/load_test.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <malloc.h>

#include <iomanip>
#include <sstream>

#include "runner/caller.h"
#include "runner/workers.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

using serving::fail;
using serving::with_context;

// Enough to fill the allocator's cache for each stream, so that later growth means a leak.
constexpr size_t kWarmUpCallsPerThread = 5;

// What a model returns to a single thread.
struct Reference {
  std::vector<Result> first;
  // For a model with state, the hash of each call's results. Otherwise all equal the first.
  std::vector<size_t> hashes;

  bool has_state() const { return !hashes.empty(); }

  void check(std::span<const Result> results, size_t call) const {
    if (!has_state() || call == 0) {
      with_context("not the single-threaded result", [&] { require_equal(results, first); });
    } else if (hash_results(results) != hashes.at(call)) {
      fail("not the single-threaded result of that call");
    }
  }
};

Reference run_single_threaded(const Caller& caller, size_t calls) {
  const auto next = [&] { return flatten_results(caller.call().returned); };
  Reference reference{.first = next(), .hashes = {}};

  if (caller.predictor().statistics().has_state) {
    reference.hashes.push_back(hash_results(reference.first));
    while (reference.hashes.size() < calls) {
      reference.hashes.push_back(hash_results(next()));
    }
    return reference;
  }
  const std::vector<Result> second = next();
  try {
    require_equal(second, reference.first);
  } catch (const serving::Error& error) {
    fail("--threads needs results that repeat, but in a second call on one thread ", error.what(),
         "; unless the model draws random numbers, try --deterministic");
  }
  return reference;
}

struct MemoryUse {
  std::string_view kind;
  int64_t bytes;
};

std::vector<MemoryUse> measure_memory(c10::Device device) {
  std::vector<MemoryUse> uses;
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 33
  // The resident size would also count free memory that malloc keeps, which comes and goes.
  const struct mallinfo2 heap = ::mallinfo2();
  uses.push_back({"on the heap", static_cast<int64_t>(heap.uordblks + heap.hblkhd)});
#endif
  if (device.is_cuda()) {
    c10::DeviceAllocator& allocator = *c10::getDeviceAllocator(device.type());
    const auto stats = allocator.initialized() ? allocator.getDeviceStats(device.index())
                                               : c10::CachingDeviceAllocator::DeviceStats{};
    constexpr auto kTotal = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    uses.push_back({"allocated on the GPU", stats.allocated_bytes[kTotal].current});
    uses.push_back({"reserved on the GPU", stats.reserved_bytes[kTotal].current});
  }
  return uses;
}

// "memory on the heap: grew by 16 bytes, to 1.5 MiB"
void print_growth(const MemoryUse& before, const MemoryUse& after, std::ostream& text) {
  constexpr double kMebibyte = 1 << 20;
  text << "memory " << after.kind << ": ";
  if (after.bytes > before.bytes) {
    text << "grew by " << after.bytes - before.bytes << " bytes, to ";
  } else {
    text << "no growth, at ";
  }
  text << std::fixed << std::setprecision(1) << static_cast<double>(after.bytes) / kMebibyte
       << " MiB\n";
}

}  // namespace

Measurement run_load_test(const Options& options) {
  const c10::Device device = options.device;
  const auto repeat = static_cast<size_t>(options.repeat);
  const Caller original(options);
  const Reference reference = run_single_threaded(original, kWarmUpCallsPerThread + repeat);
  std::vector<Caller> clients;
  // On the default stream, each thread's copies of its results would wait for the others'.
  std::vector<c10::Stream> streams;
  for (int i = 0; i < *options.threads; ++i) {
    clients.push_back(reference.has_state() ? Caller(options) : original);
    streams.push_back(c10::impl::VirtualGuardImpl(device.type()).getNewStream(device));
  }
  std::vector<Milliseconds> latencies(clients.size() * repeat);

  Workers workers(clients.size());
  const auto make_calls = [&](size_t begin, size_t end) {
    workers.run([&](size_t thread) {
      const c10::StreamGuard stream_guard(streams[thread]);
      for (size_t i = begin; i < end && !workers.has_failed(); ++i) {
        with_context(c10::str("thread ", thread + 1, ", call ", i + 1), [&] {
          const Call call = clients[thread].call();
          reference.check(flatten_results(call.returned), i);
          if (i >= kWarmUpCallsPerThread) {
            latencies[thread * repeat + i - kWarmUpCallsPerThread] = call.latency;
          }
        });
      }
    });
  };
  // In step, so that the calls overlap and the Predictor makes all the graphs that it will need.
  for (size_t i = 0; i < kWarmUpCallsPerThread; ++i) make_calls(i, i + 1);

  const std::vector<MemoryUse> before = measure_memory(device);
  const auto start = std::chrono::steady_clock::now();
  make_calls(kWarmUpCallsPerThread, kWarmUpCallsPerThread + repeat);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const std::vector<MemoryUse> after = measure_memory(device);

  const size_t calls = latencies.size();
  std::ostringstream text;
  text << "latency on " << device << ": " << summarize_latency(latencies, /*with_p99=*/true)
       << '\n';
  text << "throughput: " << std::fixed << std::setprecision(2)
       << static_cast<double>(calls) / seconds.count() << " calls/s from " << clients.size()
       << (clients.size() == 1 ? " thread\n" : " threads\n");
  text << "results: " << calls << " of " << calls << " equal the single-threaded ones\n";
  text << summarize_graphs(original.predictor());
  if (reference.has_state()) {
    text << "state: the model writes to itself, so each thread ran a copy of its own\n";
  }
  for (size_t i = 0; i < after.size(); ++i) {
    print_growth(before[i], after[i], text);
  }
  return {reference.first, text.str()};
}

}  // namespace sceneops::runner
