#include "runner/workers.h"

#include "serving/error.h"

namespace sceneops::runner {

Workers::Workers(size_t count) {
  try {
    for (size_t index = 0; index < count; ++index) {
      threads_.emplace_back([this, index] { work(index); });
    }
  } catch (const std::exception& error) {
    stop();
    serving::fail("cannot start ", count, " threads: ", serving::describe(error));
  }
}

Workers::~Workers() {
  stop();
}

void Workers::run(const std::function<void(size_t)>& task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  busy_ = threads_.size();
  ++round_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return busy_ == 0; });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void Workers::work(size_t index) {
  std::unique_lock lock(mutex_);
  for (size_t done = 0;; ++done) {
    changed_.wait(lock, [&] { return is_stopping_ || round_ > done; });
    if (is_stopping_) {
      return;
    }
    lock.unlock();
    try {
      (*task_)(index);
    } catch (...) {
      if (!has_failed_.exchange(true)) {
        failure_ = std::current_exception();
      }
    }
    lock.lock();
    if (--busy_ == 0) {
      changed_.notify_all();
    }
  }
}

void Workers::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

}  // namespace sceneops::runner
