// at::cuda::CUDAGraph is not used: while it captures, other threads cannot draw random numbers.

#include "serving/cuda_graph.h"

#include "serving/error.h"

#ifdef SCENEOPS_WITH_CUDA

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <map>
#include <mutex>

#include "ops/common/cuda/driver.h"

namespace sceneops::serving {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// One capture at a time in the process. Freeing a pool takes it too, since that waits for the GPU.
std::mutex capture_mutex;

// A stream in a green context that has the whole GPU, or null if the driver has none. While an
// ordinary stream captures, cudaDeviceSynchronize fails in every thread, and spoils the capture.
cudaStream_t create_green_stream(int index) {
  constexpr unsigned kVersion = 12050;
  const auto get_resource =
      driver_function<decltype(cuDeviceGetDevResource)>("cuDeviceGetDevResource", kVersion);
  const auto describe_resource =
      driver_function<decltype(cuDevResourceGenerateDesc)>("cuDevResourceGenerateDesc", kVersion);
  const auto create_context =
      driver_function<decltype(cuGreenCtxCreate)>("cuGreenCtxCreate", kVersion);
  const auto create_stream =
      driver_function<decltype(cuGreenCtxStreamCreate)>("cuGreenCtxStreamCreate", kVersion);
  CUdevResource resource{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  CUstream stream = nullptr;
  const bool is_created =
      get_resource && describe_resource && create_context && create_stream &&
      get_resource(index, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS &&
      describe_resource(&description, &resource, 1) == CUDA_SUCCESS &&
      create_context(&context, description, index, CU_GREEN_CTX_DEFAULT_STREAM) == CUDA_SUCCESS &&
      create_stream(&stream, context, CU_STREAM_NON_BLOCKING, /*priority=*/0) == CUDA_SUCCESS;
  return is_created ? stream : nullptr;
}

// Not from torch's pool, whose streams other threads may hold. It lasts as long as the process.
cudaStream_t capture_stream(int index) {
  static std::map<int, cudaStream_t> streams;
  cudaStream_t& stream = streams[index];
  if (stream == nullptr) stream = create_green_stream(index);
  if (stream == nullptr) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Streams are reused and never destroyed, since torch's allocators remember them.
struct IdleStreams {
  std::mutex mutex;
  std::multimap<c10::DeviceIndex, cudaStream_t> streams;
};

// Newer releases of torch want to be told of a capture, and not only of its pool.
template <typename Allocator>
void mark_capture(Allocator& cache, c10::DeviceIndex index, bool begins) {
  if constexpr (requires { cache.markCaptureBegin(index); }) {
    begins ? cache.markCaptureBegin(index) : cache.markCaptureEnd(index);
  }
}

}  // namespace

std::string why_no_graphs() {
  const bool is_caching = allocator::name() == "native" && allocator::isEnabled();
  return is_caching ? "" : "torch's caching allocator is not in use";
}

bool is_capturing(c10::Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::CUDAStream(stream), &status));
  return status != cudaStreamCaptureStatusNone;
}

std::shared_ptr<c10::Stream> borrow_stream(c10::Device device) {
  static auto* const idle = new IdleStreams;  // It must outlive any static Predictor.
  const std::scoped_lock lock(idle->mutex);
  cudaStream_t stream = nullptr;
  if (const auto entry = idle->streams.extract(device.index())) {
    stream = entry.mapped();
  } else {
    const c10::cuda::CUDAGuard guard(device);
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  const auto give_back = [stream](c10::Stream* borrowed) {
    const std::scoped_lock lock(idle->mutex);
    idle->streams.emplace(borrowed->device_index(), stream);
    delete borrowed;
  };
  std::shared_ptr<c10::Stream> borrowed(
      new c10::Stream(c10::cuda::getStreamFromExternal(stream, device.index())), give_back);
  free_workspaces(*borrowed);
  return borrowed;
}

void free_workspaces(c10::Stream stream) {
  const void* const handle = c10::cuda::CUDAStream(stream).stream();
  for (auto* workspaces : {&at::cuda::cublas_handle_stream_to_workspace(),
                           &at::cuda::cublaslt_handle_stream_to_workspace()}) {
    const std::unique_lock lock(workspaces->mutex);
    std::erase_if(workspaces->map,
                  [&](const auto& entry) { return std::get<1>(entry.first) == handle; });
  }
}

GraphPool::~GraphPool() {
  if (id_ == decltype(id_)()) return;
  try {
    const std::scoped_lock lock(capture_mutex);
    allocator::releasePool(device_.index(), id_);
    allocator::emptyCache(id_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA may have shut down.
  }
}

GraphLaunch GraphPool::capture(const std::function<void()>& work) {
  const c10::DeviceIndex index = device_.index();
  const std::scoped_lock lock(capture_mutex);
  cudaStream_t const stream = capture_stream(index);
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(stream, index));

  const bool is_first = id_ == decltype(id_)();
  if (is_first) id_ = at::cuda::graph_pool_handle();
  allocator::beginAllocateToPool(index, id_, [=](cudaStream_t used) { return used == stream; });
  mark_capture(*allocator::get(), index, /*begins=*/true);
  const auto finish = c10::make_scope_exit([&] {
    // They lie in this pool, which another lane's graph must not use.
    free_workspaces(guard.current_stream());
    mark_capture(*allocator::get(), index, /*begins=*/false);
    allocator::endAllocateToPool(index, id_);
    if (!is_first) allocator::releasePool(index, id_);  // One reference keeps the pool.
  });

  cudaGraph_t graph = nullptr;
  const auto destroy = c10::make_scope_exit([&] {
    if (graph != nullptr) cudaGraphDestroy(graph);
  });
  C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    cudaGetLastError();
    throw;
  }
  C10_CUDA_CHECK(cudaStreamEndCapture(stream, &graph));

  cudaGraphExec_t instance = nullptr;
  C10_CUDA_CHECK(cudaGraphInstantiate(&instance, graph, /*flags=*/0));
  return [instance = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy), index] {
    C10_CUDA_CHECK(cudaGraphLaunch(instance.get(), c10::cuda::getCurrentCUDAStream(index)));
  };
}

size_t GraphPool::bytes() const {
  size_t total = 0;
  if (id_ == decltype(id_)()) return total;
  for (const auto& segment : allocator::snapshot(id_, /*include_traces=*/false).segments) {
    total += segment.total_size;
  }
  return total;
}

size_t GraphPool::device_bytes(c10::Device device) {
  return at::cuda::getDeviceProperties(device.index())->totalGlobalMem;
}

}  // namespace sceneops::serving

#else  // A build without the toolkit still runs torch's own operators on a GPU.

#include <c10/core/impl/VirtualGuardImpl.h>

namespace sceneops::serving {

std::string why_no_graphs() {
  return "sceneops was built without CUDA";
}

bool is_capturing(c10::Stream /*stream*/) {
  return false;
}

std::shared_ptr<c10::Stream> borrow_stream(c10::Device device) {
  return std::make_shared<c10::Stream>(
      c10::impl::VirtualGuardImpl(c10::kCUDA).getNewStream(device));
}

void free_workspaces(c10::Stream /*stream*/) {}

GraphPool::~GraphPool() = default;

GraphLaunch GraphPool::capture(const std::function<void()>& /*work*/) {
  fail(why_no_graphs());
}

size_t GraphPool::bytes() const {
  return 0;
}

size_t GraphPool::device_bytes(c10::Device /*device*/) {
  return 0;
}

}  // namespace sceneops::serving

#endif
