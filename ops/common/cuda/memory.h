// Scratch memory from torch's allocators, and results that the host waits for.

#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <chrono>

#include "ops/common/cuda/carver.h"
#include "ops/common/cuda/check.h"
#include "ops/common/cuda/gpu.h"

namespace sceneops {

inline bool is_capturing_a_graph() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

// Device memory. Work queued on the current stream may outlive it.
template <class T = std::byte>
class Buffer {
 public:
  explicit Buffer(size_t count)
      : memory_(c10::cuda::CUDACachingAllocator::get()->allocate(count * sizeof(T))) {}

  T* get() const { return static_cast<T*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

// Calls run(memory) twice: for the size of its scratch, and then for the work.
template <class Run>
void with_carver(const Run& run) {
  Carver sizes(nullptr);
  run(sizes);
  const Buffer<> scratch(sizes.bytes());
  Carver memory(scratch.get());
  run(memory);
}

// Pinned memory, which a kernel writes sooner than a copy could be started.
template <class T>
class Mailbox {
 public:
  Mailbox() : memory_(at::getHostAllocator(c10::kCUDA)->allocate(sizeof(T))) {}
  explicit Mailbox(T value) : Mailbox() { *static_cast<T*>(memory_.get()) = value; }

  T* on_device() const {
    void* address = nullptr;
    check(cudaHostGetDevicePointer(&address, memory_.get(), 0));
    return static_cast<T*>(address);
  }

  T wait(const Gpu& gpu) const {
    try {
      c10::cuda::stream_synchronize(gpu.stream);
    } catch (...) {
      // torch's sync debug mode raises without waiting, and the kernel would write to freed memory.
      cudaStreamSynchronize(gpu.stream);
      throw;
    }
    return *static_cast<const T*>(memory_.get());
  }

  // For a value that a kernel replaces with one store. It arrives before the driver learns that the
  // kernel has ended. Long waits are left to the driver, which can sleep and sees faults.
  T watch(const Gpu& gpu, T pending) const {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kPatience(200);
    if (c10::cuda::warning_state().get_sync_debug_mode() == c10::cuda::SyncDebugMode::L_DISABLED) {
      for (const auto end = Clock::now() + kPatience; Clock::now() < end;) {
        const T value = *static_cast<const volatile T*>(memory_.get());
        if (value != pending) return value;
      }
    }
    return wait(gpu);
  }

 private:
  c10::DataPtr memory_;
};

}  // namespace sceneops
