#include "runner/load_test.h"

#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <malloc.h>

#include <iomanip>
#include <sstream>

#include "runner/timing.h"
#include "runner/workers.h"
#include "serving/device.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

using serving::fail;
using serving::Model;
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

Reference run_single_threaded(const Model& model, std::span<const Input> inputs, size_t calls) {
  const auto next = [&] { return flatten_results(timed_call(model, inputs).returned); };
  const size_t initial_state = model.hash_state();
  Reference reference{.first = flatten_results(first_call(model, inputs).returned), .hashes = {}};

  if (model.changes_attributes() || model.hash_state() != initial_state) {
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

struct Client {
  std::shared_ptr<const Model> model;
  c10::Stream stream;
};

std::vector<Client> make_clients(const std::shared_ptr<const Model>& model, bool has_state) {
  serving::LoadOptions options = model->options();
  const size_t count = std::exchange(options.threads, 1);
  const auto load_copy = [&] { return serving::load_model(options); };
  // torch's interface for any device needs no CUDA header. On the CPU its streams do nothing.
  const c10::impl::VirtualGuardImpl backend(options.device.type());
  std::vector<Client> clients;
  clients.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    clients.push_back({has_state ? with_context(options.path.string(), load_copy) : model,
                       backend.getNewStream(options.device)});
  }
  serving::synchronize(options.device);  // The new streams would not wait for the weights.
  return clients;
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

Measurement run_load_test(const std::shared_ptr<const Model>& model, std::span<const Input> inputs,
                          size_t repeat) {
  const c10::Device device = model->options().device;
  // How a sum rounds depends on the number of OpenMP threads, so every thread must use the same.
  at::init_num_threads();
  const Reference reference = run_single_threaded(*model, inputs, kWarmUpCallsPerThread + repeat);
  const std::vector<Client> clients = make_clients(model, reference.has_state());
  std::vector<Milliseconds> latencies(clients.size() * repeat);

  Workers workers(clients.size());
  const auto make_calls = [&](size_t begin, size_t end) {
    workers.run([&](size_t thread) {
      const Client& client = clients[thread];
      const c10::StreamGuard stream_guard(client.stream);
      for (size_t i = begin; i < end && !workers.has_failed(); ++i) {
        with_context(c10::str("thread ", thread + 1, ", call ", i + 1), [&] {
          const Call call = timed_call(*client.model, inputs, client.stream);
          reference.check(flatten_results(call.returned), i);
          if (i >= kWarmUpCallsPerThread) {
            latencies[thread * repeat + i - kWarmUpCallsPerThread] = call.latency;
          }
        });
      }
    });
  };
  workers.run([](size_t /*thread*/) { at::init_num_threads(); });
  make_calls(0, kWarmUpCallsPerThread);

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
  if (reference.has_state()) {
    text << "state: the model writes to itself, so each thread ran a copy of its own\n";
  }
  for (size_t i = 0; i < after.size(); ++i) {
    print_growth(before[i], after[i], text);
  }
  return {reference.first, text.str()};
}

}  // namespace sceneops::runner
