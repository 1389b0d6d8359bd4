// The device's side of a map's reader-writer lock. A call returns before its kernels end, so a read
// makes its stream wait for the last write, and a write for everything before it.

#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace sceneops::hash_ops::cuda {

class StreamOrder {
 public:
  // A call's work on the current stream. The caller holds the lock while this lives.
  class Turn {
   public:
    Turn(StreamOrder& order, c10::Device device, bool writes);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    StreamOrder& order_;
    std::optional<c10::Stream> stream_to_record_;
    uint64_t stream_id_ = 0;
  };

  // Whether a CUDA graph that captured a call still exists.
  bool is_captured() const { return graph_token_.use_count() > 1; }

 private:
  // A stream that has used the map since the last write, and the end of its last call.
  struct Lane {
    uint64_t stream_id;
    c10::Stream stream;
    c10::Event end{c10::kCUDA};
    bool is_unrecorded = false;  // Then the next stream to wait for it records the event.
  };

  std::vector<Lane>::iterator lane_of(uint64_t stream_id);
  // Returns whether the call is to record its end.
  bool enter(c10::Stream stream, uint64_t stream_id, bool is_external, bool writes);

  std::mutex mutex_;
  std::vector<Lane> lanes_;  // The last writer's is the first.
  uint64_t last_stream_id_ = 0;
  int64_t calls_in_a_row_ = 0;  // On that stream.
  std::shared_ptr<char> graph_token_ = std::make_shared<char>();
};

}  // namespace sceneops::hash_ops::cuda
