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

/// Threads that live from one task to the next, and with them what torch keeps for each thread.
class Workers {
 public:
  explicit Workers(size_t count);
  Workers(const Workers&) = delete;
  Workers(Workers&&) = delete;
  Workers& operator=(const Workers&) = delete;
  Workers& operator=(Workers&&) = delete;
  ~Workers();

  /// Calls `task(index)` on every thread at once, and waits for all. Rethrows the first exception.
  void run(const std::function<void(size_t)>& task);

  /// Whether a thread has thrown, so that the others may as well stop.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  void serve(size_t index);
  void dismiss();

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void(size_t)>* task_ = nullptr;
  size_t round_ = 0;
  size_t busy_ = 0;
  bool is_dismissed_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace sceneops::runner
