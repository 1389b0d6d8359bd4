// Streams and CUDA graphs, without disturbing the rest of the process.

#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <functional>
#include <memory>
#include <string>

namespace sceneops::serving {

/// Why this process can capture no graph, or empty.
std::string why_no_graphs();

/// Whether the caller is capturing a graph of its own on `stream`.
bool is_capturing(c10::Stream stream);

/// A stream that nobody else uses until it is released, unlike those of torch's pool.
std::shared_ptr<c10::Stream> borrow_stream(c10::Device device);

/// Frees the cuBLAS workspaces of an idle stream. torch keeps one for each thread that has used it.
void free_workspaces(c10::Stream stream);

/// Launches a graph on the current stream.
using GraphLaunch = std::function<void()>;

/// Memory that any number of graphs share, since only one of them runs at a time. What is freed
/// after a capture stays valid for that graph, though another's replay overwrites it. The graphs
/// must not be launched once the pool is gone.
class GraphPool {
 public:
  explicit GraphPool(c10::Device device) : device_(device) {}
  GraphPool(const GraphPool&) = delete;
  GraphPool& operator=(const GraphPool&) = delete;
  ~GraphPool();

  /// Records the kernels that `work` launches, and runs none. Throws if that cannot be done.
  GraphLaunch capture(const std::function<void()>& work);

  size_t bytes() const;
  /// All the memory of the pool's GPU.
  static size_t device_bytes(c10::Device device);

 private:
  [[maybe_unused]] c10::Device device_;
  [[maybe_unused]] std::pair<unsigned long long, unsigned long long> id_;
};

}  // namespace sceneops::serving
