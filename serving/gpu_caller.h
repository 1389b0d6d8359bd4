#pragma once

#include <c10/core/Stream.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "serving/captured_call.h"
#include "serving/graph_policy.h"
#include "serving/model.h"
#include "serving/transfers.h"

namespace sceneops::serving {

/// Throws Error, with the reason, unless this process can use `device`. Gives a GPU its index.
c10::Device resolve_device(c10::Device device);

/// Calls a model on a GPU from any number of threads, through CUDA graphs where that is safe.
class GpuCaller {
 public:
  GpuCaller(const Model& model, const PredictorOptions& options);

  /// Waits for the results. Unless `is_stateless`, the call neither replays nor captures a graph.
  c10::IValue call(const Arguments& arguments, bool is_stateless);

  /// Fills in all but `calls` and `has_state`.
  PredictorStatistics statistics() const;

 private:
  // What one call at a time uses. There are as many as calls have ever overlapped, so graphs take
  // memory by the load, and not by the number of threads.
  struct Lane {
    std::shared_ptr<c10::Stream> stream;
    std::unique_ptr<GraphPool> pool;
    std::unordered_map<std::string, CapturedCall> graphs;
    size_t bytes = 0;
    std::thread::id last_thread;
    bool is_busy = false;
  };

  // A call whose work is queued.
  struct Launched {
    c10::IValue results;
    std::vector<at::Tensor> checks;
  };

  Lane& acquire(const std::string& key);
  void release(Lane& lane);
  Launched launch(Lane& lane, const std::string& key, const Arguments& arguments);
  // With `obstacle`, it also finds out what would keep the call from being captured.
  Launched call_plainly(const Arguments& arguments, std::string* obstacle = nullptr) const;
  bool wants_graph(const Lane& lane, const std::string& key) const;
  void capture(Lane& lane, const std::string& key, const Arguments& arguments,
               const c10::IValue& plain_results);
  void keep(Lane& lane, const std::string& key, std::optional<CapturedCall> graph);
  size_t total_bytes() const;

  const Model& model_;
  const PredictorOptions& options_;
  size_t max_graph_bytes_;
  bool may_capture_;
  std::atomic<uint64_t> replays_ = 0;

  // For all that follows. A busy lane's own thread may read it without the lock.
  mutable std::mutex mutex_;
  std::condition_variable lane_released_;
  std::list<Lane> lanes_;
  GraphPolicy policy_;
  PredictorStatistics statistics_;
};

}  // namespace sceneops::serving
