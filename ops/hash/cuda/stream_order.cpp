#include "ops/hash/cuda/stream_order.h"

#include <c10/cuda/CUDAStream.h>

#include <algorithm>

namespace sceneops::hash_ops::cuda {
namespace {

// Recording an event adds 3 microseconds to a call. So after this many calls in a row a stream
// leaves that to the next one, which then also waits for whatever else it has queued.
constexpr int64_t kCallsBeforeSkippingEvents = 16;

bool is_capturing(c10::Stream stream) {
  auto status = cudaStreamCaptureStatusNone;
  if (cudaStream_t handle = c10::cuda::CUDAStream(stream).stream()) {
    C10_CUDA_CHECK(cudaStreamIsCapturing(handle, &status));
  }
  return status != cudaStreamCaptureStatusNone;
}

// The graph, and every executable made from it, then holds a copy of the token.
void give_to_graph(cudaGraph_t graph, const std::shared_ptr<char>& token) {
  using Token = std::shared_ptr<char>;
  cudaUserObject_t object = nullptr;
  C10_CUDA_CHECK(cudaUserObjectCreate(
      &object, new Token(token), [](void* copy) { delete static_cast<Token*>(copy); }, 1,
      cudaUserObjectNoDestructorSync));
  C10_CUDA_CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
}

}  // namespace

StreamOrder::Turn::Turn(StreamOrder& order, c10::Device device, bool writes) : order_(order) {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
  if (is_capturing(stream)) {
    // Captured work does not run now, and cannot wait for work outside the graph.
    auto status = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    if (status == cudaStreamCaptureStatusActive) give_to_graph(graph, order.graph_token_);
    return;
  }
  // Torch's own streams last for ever. Any other's id is its handle, which may be that of a stream
  // since destroyed, or mean another stream in each thread.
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

StreamOrder::Turn::~Turn() {
  if (!stream_to_record_) return;
  try {
    const std::scoped_lock lock(order_.mutex_);
    order_.lane_of(stream_id_)->end.record(*stream_to_record_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Only a broken context fails here, and that fails the next call too.
  }
}

std::vector<StreamOrder::Lane>::iterator StreamOrder::lane_of(uint64_t stream_id) {
  return std::ranges::find(lanes_, stream_id, &Lane::stream_id);
}

bool StreamOrder::enter(c10::Stream stream, uint64_t stream_id, bool is_external, bool writes) {
  const auto follow = [&](Lane& lane) {
    // A stream that is captured now has nothing left to run: torch waits before a capture.
    if (lane.is_unrecorded && !is_capturing(lane.stream)) lane.end.record(lane.stream);
    lane.end.block(stream);
  };
  const auto is_other = [&](const Lane& lane) { return lane.stream_id != stream_id; };
  const std::scoped_lock lock(mutex_);
  const bool is_new = lane_of(stream_id) == lanes_.end();
  if (writes) {
    for (Lane& lane : lanes_) {
      if (is_other(lane)) follow(lane);
    }
    std::erase_if(lanes_, is_other);
  } else if (is_new && !lanes_.empty()) {
    follow(lanes_.front());
  }
  if (is_new) lanes_.push_back({stream_id, stream});

  calls_in_a_row_ =
      std::exchange(last_stream_id_, stream_id) == stream_id ? calls_in_a_row_ + 1 : 1;
  // On the default stream, a late event also covers the rows that were made after the map.
  const bool records =
      is_external || (stream_id != 0 && calls_in_a_row_ <= kCallsBeforeSkippingEvents);
  Lane& own = *lane_of(stream_id);
  own.is_unrecorded = !records || (own.is_unrecorded && !writes);
  return records;
}

}  // namespace sceneops::hash_ops::cuda
