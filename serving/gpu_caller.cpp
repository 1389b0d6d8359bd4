#include "serving/gpu_caller.h"

#include <ATen/Context.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "ops/common/torch/deferred_checks.h"
#include "ops/image/image.h"
#include "serving/capture_watch.h"
#include "serving/error.h"
#include "serving/outcomes.h"

namespace sceneops::serving {
namespace {

// More calls than this wait their turn. They would take more memory, and go no faster.
constexpr size_t kMostLanes = 16;

// torch's interface for any device needs no CUDA header.
c10::impl::VirtualGuardImpl cuda_backend() {
  return {c10::kCUDA};
}

}  // namespace

c10::Device resolve_device(c10::Device device) {
  if (device.is_cpu()) return c10::kCPU;
  if (!device.is_cuda()) fail("expected cpu or cuda");
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA)) fail("this torch was built without CUDA");
  const c10::DeviceIndex count = cuda_backend().deviceCount();
  if (count == 0) fail("no CUDA device is available");
  if (device.index() >= count) fail("no such device; the last one is cuda:", count - 1);
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return device.has_index() ? device : cuda_backend().getDevice();
}

GpuCaller::GpuCaller(const Model& model, const PredictorOptions& options)
    : model_(model),
      options_(options),
      max_graph_bytes_(
          options.max_graph_bytes.value_or(GraphPool::device_bytes(options.device) / 8)) {
  std::string& reason = statistics_.plain_because;
  reason = options.max_graphs == 0 ? "max_graphs is 0" : why_no_graphs();
  if (reason.empty()) reason = model.facts().plain_because;
  may_capture_ = reason.empty();
  cuda_backend().getStream(options.device).synchronize();  // Lanes do not wait for the weights.
}

c10::IValue GpuCaller::call(const Arguments& arguments, bool is_stateless) {
  const c10::Stream caller = cuda_backend().getStream(options_.device);
  if (is_capturing(caller)) fail("a Predictor cannot be called while a CUDA graph is captured");
  const std::string key = is_stateless && may_capture_ ? graph_key(arguments) : "";
  const Destination destination{caller, options_.results_on_host};

  Lane& lane = acquire(key);
  const auto released = c10::make_scope_exit([&] { release(lane); });
  const c10::StreamGuard stream_guard(*lane.stream);
  wait_for(caller);
  try {
    if (is_stateless) {
      const Launched launched = launch(lane, key, arguments);
      const Outcomes outcomes(launched.checks);
      c10::IValue results = copy_results(launched.results, destination);
      lane.stream->synchronize();
      if (outcomes.have_passed()) return results;
    }
    // Here an operator waits for its check, and can make room or say why that fails.
    const WaitForImageChecks wait;
    c10::IValue results =
        copy_results(model_.call(copy_arguments(arguments, options_.device)), destination);
    lane.stream->synchronize();
    return results;
  } catch (...) {
    lane.stream->synchronize();  // The caller may free its inputs as soon as it has the error.
    throw;
  }
}

GpuCaller::Launched GpuCaller::launch(Lane& lane, const std::string& key,
                                      const Arguments& arguments) {
  if (const auto graph = lane.graphs.find(key); graph != lane.graphs.end()) {
    ++replays_;
    return {graph->second.replay(arguments), graph->second.checks()};
  }
  if (!wants_graph(lane, key)) return call_plainly(arguments);

  // A plain call first, which also makes this thread's cuDNN plans: a capture could not.
  std::string obstacle;
  Launched launched = call_plainly(arguments, &obstacle);
  model_.look_for_writes(/*is_thorough=*/obstacle.empty());
  if (obstacle.empty() && !model_.has_state()) {
    capture(lane, key, arguments, launched.results);
  } else {
    const std::scoped_lock lock(mutex_);
    policy_.refuse(key);
    statistics_.plain_because = obstacle;
  }
  return launched;
}

GpuCaller::Launched GpuCaller::call_plainly(const Arguments& arguments,
                                            std::string* obstacle) const {
  c10::IValue inputs = copy_arguments(arguments, options_.device);
  const DeferredChecks deferred;
  std::optional<CaptureWatch> watch;
  if (obstacle != nullptr) watch.emplace();
  c10::IValue results = model_.call(std::move(inputs));
  if (obstacle != nullptr) *obstacle = watch->obstacle();
  return {std::move(results), deferred.outcomes()};
}

bool GpuCaller::wants_graph(const Lane& lane, const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  return !key.empty() && policy_.admits(key) &&
         (lane.graphs.size() < options_.max_graphs ||
          policy_.displaces(key, policy_.rarest(lane.graphs)));
}

void GpuCaller::capture(Lane& lane, const std::string& key, const Arguments& arguments,
                        const c10::IValue& plain_results) {
  if (!lane.pool) lane.pool = std::make_unique<GraphPool>(options_.device);
  std::optional<CapturedCall> graph;
  try {
    graph.emplace(model_, arguments, options_.device, *lane.pool);
    // A graph misses what an operator does on the host, or on a stream of its own. A model that
    // adds with atomics does not even repeat its own bits.
    if (!have_same_bits(graph->replay(arguments), plain_results) &&
        have_same_bits(call_plainly(arguments).results, plain_results)) {
      fail("its replay gave other results than a plain call");
    }
  } catch (const std::exception& error) {
    lane.stream->synchronize();
    graph.reset();
    const std::scoped_lock lock(mutex_);
    policy_.count_failure(key);
    statistics_.plain_because = "the capture failed: " + describe(error);
  }
  lane.stream->synchronize();
  keep(lane, key, std::move(graph));
}

// Even a failed capture may have grown the pool, which shrinks only by being replaced.
void GpuCaller::keep(Lane& lane, const std::string& key, std::optional<CapturedCall> graph) {
  const size_t bytes = lane.pool->bytes();
  // Freed after the lock, since that waits for the GPU.
  std::vector<std::unique_ptr<GraphPool>> freed;
  const auto clear = [&](Lane& cleared) {
    cleared.graphs.clear();
    cleared.bytes = 0;
    freed.push_back(std::move(cleared.pool));
  };
  const std::scoped_lock lock(mutex_);
  if (graph) {
    if (lane.graphs.size() >= options_.max_graphs) lane.graphs.erase(policy_.rarest(lane.graphs));
    lane.graphs.emplace(key, std::move(*graph));
    ++statistics_.captures;
  }
  lane.bytes = bytes;
  if (lane.graphs.empty()) clear(lane);
  if (total_bytes() <= max_graph_bytes_) return;

  statistics_.plain_because = "the graphs outgrew max_graph_bytes";
  const bool is_too_large_alone = lane.graphs.size() == 1 && bytes > max_graph_bytes_;
  is_too_large_alone ? policy_.refuse(key) : policy_.back_off();
  // Idle lanes go first, since they may be left from a burst that is over.
  for (Lane& other : lanes_) {
    if (!other.is_busy && bytes <= max_graph_bytes_ && total_bytes() > max_graph_bytes_)
      clear(other);
  }
  if (total_bytes() > max_graph_bytes_) clear(lane);
}

size_t GpuCaller::total_bytes() const {
  size_t total = 0;
  for (const Lane& lane : lanes_) total += lane.bytes;
  return total;
}

GpuCaller::Lane& GpuCaller::acquire(const std::string& key) {
  const std::thread::id thread = std::this_thread::get_id();
  std::unique_lock lock(mutex_);
  if (!key.empty()) policy_.count_call(key);
  // A thread keeps to its lane where it can, since torch has a cuBLAS workspace for each such pair.
  const auto merit = [&](const Lane& lane) {
    return lane.is_busy ? -1 : 2 * lane.graphs.contains(key) + (lane.last_thread == thread);
  };
  auto lane = lanes_.end();
  lane_released_.wait(lock, [&] {
    lane = std::ranges::max_element(lanes_, {}, merit);
    return lanes_.size() < kMostLanes || !lane->is_busy;
  });
  if (lane == lanes_.end() || lane->is_busy) {
    const auto stream = model_.facts().forks
                            ? std::make_shared<c10::Stream>(c10::Stream::DEFAULT, options_.device)
                            : borrow_stream(options_.device);
    lane = lanes_.insert(lanes_.end(), Lane{stream, nullptr, {}, 0, thread, false});
  }
  if (lane->last_thread != thread && !model_.facts().forks) free_workspaces(*lane->stream);
  lane->is_busy = true;
  lane->last_thread = thread;
  return *lane;
}

void GpuCaller::release(Lane& lane) {
  {
    const std::scoped_lock lock(mutex_);
    lane.is_busy = false;
  }
  lane_released_.notify_one();
}

PredictorStatistics GpuCaller::statistics() const {
  const std::scoped_lock lock(mutex_);
  PredictorStatistics statistics = statistics_;
  statistics.replays = replays_;
  statistics.graph_bytes = total_bytes();
  for (const Lane& lane : lanes_) statistics.graphs += lane.graphs.size();
  return statistics;
}

}  // namespace sceneops::serving
