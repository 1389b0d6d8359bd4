#include "test/cpp/launch/fake_runtime.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "ops/common/cuda/driver.h"

namespace sceneops::fake {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
};

struct State {
  Card card{};
  std::map<const void*, int> opted_in_bytes;
  Configuration pushed{};
  cudaError_t last_error = cudaSuccess;
  std::vector<Launch> launches;
};

State state;

cudaError_t refuse(const char* limit, size_t value) {
  ADD_FAILURE() << state.card.name << " refuses a launch with " << value << " " << limit;
  return state.last_error = cudaErrorInvalidConfiguration;
}

cudaError_t launch(const void* kernel, const Configuration& configuration, bool is_cooperative) {
  const auto& [grid, block, shared_bytes] = configuration;
  const size_t blocks = size_t{grid.x} * grid.y * grid.z;
  const size_t threads = size_t{block.x} * block.y * block.z;
  if (blocks == 0 || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX) {
    return refuse("blocks", blocks);
  }
  if (threads == 0 || threads > 1024) return refuse("threads", threads);
  const auto opted_in = state.opted_in_bytes.find(kernel);
  const size_t limit =
      opted_in == state.opted_in_bytes.end() ? kDefaultSharedBytes : opted_in->second;
  if (shared_bytes > limit) return refuse("bytes of shared memory", shared_bytes);
  // A multiprocessor is sure to hold only one of the cooperative kernels' blocks.
  const Card& card = state.card;
  if (is_cooperative &&
      std::cmp_greater(blocks, card.green_multiprocessors > 0 ? card.green_multiprocessors
                                                              : card.multiprocessors)) {
    return refuse("cooperative blocks", blocks);
  }
  state.launches.push_back({blocks, static_cast<int>(threads), shared_bytes});
  return cudaSuccess;
}

CUresult stream_contexts(CUstream /*stream*/, CUcontext* /*primary*/, CUgreenCtx* green) {
  *green = state.card.green_multiprocessors > 0 ? reinterpret_cast<CUgreenCtx>(&state) : nullptr;
  return CUDA_SUCCESS;
}

CUresult green_resource(CUgreenCtx /*green*/, CUdevResource* resource, CUdevResourceType type) {
  if (type != CU_DEV_RESOURCE_TYPE_SM) return CUDA_ERROR_INVALID_RESOURCE_TYPE;
  resource->sm.smCount = state.card.green_multiprocessors;
  return CUDA_SUCCESS;
}

CUresult encode_tensor_map(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/, cuuint32_t /*rank*/,
                           void* /*data*/, const cuuint64_t* /*extents*/,
                           const cuuint64_t* /*strides*/, const cuuint32_t* /*box*/,
                           const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                           CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*promotion*/,
                           CUtensorMapFloatOOBfill /*fill*/) {
  return CUDA_SUCCESS;
}

}  // namespace

Gpu use(const Card& card) {
  state = {};
  state.card = card;
  return {nullptr, multiprocessors_of(nullptr, card.multiprocessors), card.shared_kibibytes * 1024};
}

const std::vector<Launch>& launches() {
  return state.launches;
}

// With C linkage these are the runtime's functions, whatever the namespace.
extern "C" {

cudaError_t cudaGetLastError() {
  return std::exchange(state.last_error, cudaSuccess);
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = 1;
  return attribute == cudaDevAttrCooperativeLaunch ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  attributes->ptxVersion = state.card.architecture;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorInvalidValue;
  if (value > state.card.shared_kibibytes * 1024) return refuse("bytes opted in to", value);
  state.opted_in_bytes[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* /*data*/, int /*value*/, size_t /*bytes*/,
                            cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* /*target*/, const void* /*source*/, size_t /*bytes*/,
                            cudaMemcpyKind /*kind*/, cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  *on_device = on_host;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  const std::string_view name = symbol;
  *function = nullptr;
  if (name == "cuStreamGetCtx" && version >= 12050) {
    *function = reinterpret_cast<void*>(stream_contexts);
  } else if (name == "cuGreenCtxGetDevResource") {
    *function = reinterpret_cast<void*>(green_resource);
  } else if (name == "cuTensorMapEncodeTiled") {
    *function = reinterpret_cast<void*>(encode_tensor_map);
  }
  return cudaSuccess;
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block,
                                        void** /*arguments*/, size_t shared_bytes,
                                        cudaStream_t /*stream*/) {
  return launch(kernel, {grid, block, shared_bytes}, /*is_cooperative=*/true);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** /*arguments*/,
                             size_t shared_bytes, cudaStream_t /*stream*/) {
  return launch(kernel, {grid, block, shared_bytes}, /*is_cooperative=*/false);
}

// What nvcc makes of kernel<<<...>>>(...).

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* /*stream*/) {
  state.pushed = {grid, block, shared_bytes};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = state.pushed.grid;
  *block = state.pushed.block;
  *shared_bytes = state.pushed.shared_bytes;
  *stream = nullptr;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

// What nvcc's objects call as the program starts and ends.

void** __cudaRegisterFatBinary(void* /*binary*/) {
  return nullptr;
}
char __cudaInitModule(void** /*handle*/) {
  return 1;
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaRegisterFunction(void** /*handle*/, ...) {}
void __cudaRegisterVar(void** /*handle*/, ...) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}

}  // extern "C"

}  // namespace sceneops::fake

// What the library takes from torch. Nothing runs, so no memory is touched but a pinned value.
namespace sceneops {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error("CUDA error " + std::to_string(status));
}

Allocation allocate_pinned(size_t bytes) {
  void* const memory = std::malloc(bytes);
  return {memory, {memory, std::free}};
}

Allocation allocate_on_gpu(size_t /*bytes*/) {
  alignas(256) static std::byte memory;
  return {&memory, {nullptr, std::free}};
}

void synchronize(const Gpu& /*gpu*/) {}

bool reports_synchronization() {
  return true;
}

// CUB plans its own launches.
struct SortMemory;
void sort_with_cub(const Gpu& /*gpu*/, SortMemory& /*memory*/, int /*begin*/, int /*end*/) {}

}  // namespace sceneops
