#include "ops/sparse/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, SparseProducts) {
  using namespace sparse_ops;
  for (int round = 0; round < kRounds; ++round) {
    const Dtype dtype = any_dtype();
    const Product product{is_half(dtype) && !has_tensor_cores(gpu_) ? Dtype::kFloat32 : dtype,
                          {nullptr, up_to(1 << 20), up_to(343), up_to(1 << 20)},
                          int64_t{kChannelMultiple} * up_to(32),
                          int64_t{kChannelMultiple} * up_to(32),
                          address()};
    convolve(gpu_, {product, nullptr, address(), nullptr, nullptr, false, address()});
    weight_gradient(gpu_, {product, address(), address()});
  }
}

}  // namespace
}  // namespace sceneops
