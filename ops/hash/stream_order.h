// The device's side of a map's reader-writer lock. A call returns before its kernels end, so events
// make a read's stream wait for the last write, and a write's for every call before it.

#pragma once

#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace sceneops::hash_ops {

class StreamOrder {
 public:
  // Orders one call's work on the current stream. The caller holds the lock while this lives.
  class Scope {
   public:
    Scope(StreamOrder& order, c10::Device device, bool writes) : order_(order) {
      const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
      if (is_capturing(stream)) {
        // Captured work does not run now, and cannot wait for work outside the graph.
        auto status = cudaStreamCaptureStatusNone;
        cudaGraph_t graph = nullptr;
        C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
        if (status == cudaStreamCaptureStatusActive) give_to_graph(graph, order.graph_token_);
        return;
      }
      // Torch's own streams are never destroyed. An external stream's id is its handle, which may
      // be reused, or mean another stream in each thread, so the driver's unique id replaces it.
      stream_id_ = stream.id();
      const bool is_external =
          stream_id_ != 0 && stream_id_ == reinterpret_cast<uintptr_t>(stream.stream());
      if (is_external) {
        unsigned long long unique = 0;
        C10_CUDA_CHECK(cudaStreamGetId(stream, &unique));
        stream_id_ = ~unique;
      }
      if (order.enter(stream, stream_id_, is_external, writes)) stream_to_record_ = stream;
    }

    ~Scope() {
      if (!stream_to_record_) return;
      try {
        const std::scoped_lock lock(order_.mutex_);
        order_.use_of(stream_id_)->end.record(*stream_to_record_);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // Only a broken context fails here, and that fails the next call too.
      }
    }

    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    StreamOrder& order_;
    std::optional<c10::Stream> stream_to_record_;
    uint64_t stream_id_ = 0;
  };

  // Whether a CUDA graph that captured a call still exists.
  bool is_captured() const { return graph_token_.use_count() > 1; }

 private:
  // Recording an event adds 3 microseconds to a call. So after this many calls in a row, a stream
  // leaves the recording to the next stream, which then also waits for any other work queued on it.
  static constexpr int64_t kCallsBeforeSkippingEvents = 16;

  // A stream that has used the map since the last write, and the end of its last call.
  struct StreamUse {
    uint64_t stream_id;
    c10::Stream stream;
    c10::Event end{c10::kCUDA};
    bool is_unrecorded = false;  // Then the next stream to wait for it records the event.
  };

  static bool is_capturing(c10::Stream stream) {
    auto status = cudaStreamCaptureStatusNone;
    if (cudaStream_t handle = c10::cuda::CUDAStream(stream).stream()) {
      C10_CUDA_CHECK(cudaStreamIsCapturing(handle, &status));
    }
    return status != cudaStreamCaptureStatusNone;
  }

  // The graph, and every executable made from it, then holds a copy of the token.
  static void give_to_graph(cudaGraph_t graph, const std::shared_ptr<char>& token) {
    using Token = std::shared_ptr<char>;
    cudaUserObject_t object = nullptr;
    C10_CUDA_CHECK(cudaUserObjectCreate(
        &object, new Token(token), [](void* copy) { delete static_cast<Token*>(copy); }, 1,
        cudaUserObjectNoDestructorSync));
    C10_CUDA_CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  }

  std::vector<StreamUse>::iterator use_of(uint64_t stream_id) {
    return std::ranges::find(uses_, stream_id, &StreamUse::stream_id);
  }

  // Makes the stream wait for the calls that it must follow. Returns whether to record its end.
  bool enter(c10::Stream stream, uint64_t stream_id, bool is_external, bool writes) {
    const auto wait_for = [&](StreamUse& use) {
      // A stream that is being captured has nothing left to run: torch waits before a capture.
      if (use.is_unrecorded && !is_capturing(use.stream)) use.end.record(use.stream);
      use.end.block(stream);
    };
    const auto is_other = [&](const StreamUse& use) { return use.stream_id != stream_id; };
    const std::scoped_lock lock(mutex_);
    const bool is_new = use_of(stream_id) == uses_.end();
    if (writes) {
      for (StreamUse& use : uses_) {
        if (is_other(use)) wait_for(use);
      }
      std::erase_if(uses_, is_other);
    } else if (is_new && !uses_.empty()) {
      wait_for(uses_.front());
    }
    if (is_new) uses_.push_back({stream_id, stream});

    calls_in_a_row_ =
        std::exchange(last_stream_id_, stream_id) == stream_id ? calls_in_a_row_ + 1 : 1;
    // On the default stream, a late event also covers the rows that were made after the map.
    const bool records =
        is_external || (stream_id != 0 && calls_in_a_row_ <= kCallsBeforeSkippingEvents);
    StreamUse& own = *use_of(stream_id);
    own.is_unrecorded = !records || (own.is_unrecorded && !writes);
    return records;
  }

  std::mutex mutex_;
  std::vector<StreamUse> uses_;  // The last writer's is the first.
  uint64_t last_stream_id_ = 0;
  int64_t calls_in_a_row_ = 0;  // On that stream.
  std::shared_ptr<char> graph_token_ = std::make_shared<char>();
};

}  // namespace sceneops::hash_ops
