#include "ops/hash/cuda/stream_order.h"

#include <c10/cuda/CUDAStream.h>

#include <algorithm>

namespace sceneops::hash_ops::cuda {
namespace {

// The default stream is never captured or destroyed. So its event can be recorded when another
// stream needs it, and a map that stays on it pays for none.
constexpr auto kDefaultStreamId = ~0ULL;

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
  if (stream.stream() == nullptr) {
    order.enter(stream, kDefaultStreamId, writes);
    return;
  }
  auto status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  if (status == cudaStreamCaptureStatusActive) give_to_graph(graph, order.graph_token_);
  // Captured work does not run now, and cannot wait for work outside the graph.
  if (status != cudaStreamCaptureStatusNone) return;
  // A handle may be that of a stream since destroyed, or mean another stream in each thread.
  C10_CUDA_CHECK(cudaStreamGetId(stream, &stream_id_));
  order.enter(stream, stream_id_, writes);
  stream_to_record_ = stream;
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

std::vector<StreamOrder::Lane>::iterator StreamOrder::lane_of(unsigned long long stream_id) {
  return std::ranges::find(lanes_, stream_id, &Lane::stream_id);
}

void StreamOrder::enter(c10::Stream stream, unsigned long long stream_id, bool writes) {
  const auto follow = [&](Lane& lane) {
    if (lane.stream_id == kDefaultStreamId) {
      lane.end.record(c10::cuda::getDefaultCUDAStream(stream.device_index()));
    }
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
  if (is_new) lanes_.push_back({stream_id, c10::Event(c10::kCUDA)});
}

}  // namespace sceneops::hash_ops::cuda
