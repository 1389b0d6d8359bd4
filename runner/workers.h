#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace sceneops::runner {

/// A fixed set of threads. They outlive a task, so torch's thread-local caches stay warm.
class Workers {
 public:
  explicit Workers(size_t count);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// Calls `task(index)` on every thread at once, and waits for all. Rethrows the first exception.
  void run(const std::function<void(size_t)>& task);

  /// Whether a thread has thrown, so that the others may as well stop.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  void work(size_t index);
  void stop();

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void(size_t)>* task_ = nullptr;
  size_t round_ = 0;
  size_t busy_ = 0;
  bool is_stopping_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace sceneops::runner
