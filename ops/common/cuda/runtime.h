// Error checks, workspace memory and pinned host memory, for kernels that include no torch header.

#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "ops/common/device.h"
#include "ops/common/portable.h"

namespace sceneops {

struct Allocation {
  void* data;
  std::unique_ptr<void, void (*)(void*)> owner;
};

// These five go through torch, and torch/runtime.cpp defines them.

// Throws unless a launch or another call on the current device succeeded.
void check(cudaError_t status);
Allocation allocate_on_gpu(size_t bytes);
Allocation allocate_pinned(size_t bytes);
void synchronize(const Gpu& gpu);
// Whether torch.cuda.set_sync_debug_mode wants to see each call of synchronize().
bool reports_synchronization();

// Memory from torch's caching allocator. Work queued on the current stream may outlive it.
template <class T = std::byte>
class DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t count) : memory_(allocate_on_gpu(count * sizeof(T))) {}

  T* get() const { return static_cast<T*>(memory_.data); }

 private:
  Allocation memory_;
};

// Hands out consecutive arrays of one allocation. As in CUB, a first call with null memory only
// adds up their sizes, and must launch nothing.
class Workspace {
 public:
  explicit Workspace(void* memory) : start_(static_cast<std::byte*>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    void* const address = start_ ? start_ + bytes_ : nullptr;
    bytes_ += round_up(count * sizeof(T), size_t{256});
    return static_cast<T*>(address);
  }

  bool is_sizing() const { return start_ == nullptr; }
  size_t bytes() const { return bytes_; }

 private:
  std::byte* start_;
  size_t bytes_ = 0;
};

// Calls run(workspace) twice: to size the workspace, and then to do the work.
template <class Run>
void with_workspace(const Run& run) {
  Workspace sizes(nullptr);
  run(sizes);
  const DeviceBuffer<> memory(sizes.bytes());
  Workspace workspace(memory.get());
  run(workspace);
}

// Calls run(storage, bytes) as CUB expects: first for the size, and then for the work. Under
// with_workspace, the second call would have to ask CUB for the size again.
template <class Run>
void with_cub_storage(const Run& run) {
  size_t bytes = 0;
  check(run(nullptr, bytes));
  const DeviceBuffer<> storage(bytes);
  check(run(storage.get(), bytes));
}

// One value in pinned host memory. A kernel writes it sooner than a copy could be started.
template <class T>
class PinnedBuffer {
 public:
  explicit PinnedBuffer(const Gpu& gpu, T value = {})
      : gpu_(gpu), initial_(value), memory_(allocate_pinned(sizeof(T))) {
    *static_cast<T*>(memory_.data) = value;
  }

  // After an exception a kernel may have yet to write, and the memory must not be reused before.
  ~PinnedBuffer() {
    if (std::uncaught_exceptions() > 0) cudaStreamSynchronize(gpu_.stream);
  }

  T* on_device() const {
    void* address = nullptr;
    check(cudaHostGetDevicePointer(&address, memory_.data, 0));
    return static_cast<T*>(address);
  }

  T wait() const {
    synchronize(gpu_);
    return *static_cast<const T*>(memory_.data);
  }

  // For an initial value that a kernel replaces with one store, which arrives before the driver
  // learns that the kernel has ended. Long waits go to the driver, which can sleep and sees faults.
  T poll() const {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kLongestSpin(200);
    if (!reports_synchronization()) {
      for (const auto end = Clock::now() + kLongestSpin; Clock::now() < end;) {
        const T value = *static_cast<const volatile T*>(memory_.data);
        if (value != initial_) return value;
      }
    }
    return wait();
  }

 private:
  Gpu gpu_;
  T initial_;
  Allocation memory_;
};

}  // namespace sceneops
