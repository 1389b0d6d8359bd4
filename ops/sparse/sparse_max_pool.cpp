// sparse_max_pool and its backward operator, which finds the maxima again to save memory.

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/host.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

// Both results have the opmath type, and `winners` may be undefined.
void find_maxima(const at::Tensor& features, const at::Tensor& neighbors, const at::Tensor& maxima,
                 const at::Tensor& winners) {
  const at::Tensor values = contiguous_opmath(features);
  const at::Tensor entries = neighbors.contiguous();
  const int64_t channels = values.size(1);
  dispatch_opmath(dtype_of(values), [&]<class T>(T) {
    run_step(values, {entries.size(0)}, channels,
             Pool<T>{map_of(entries, values.size(0)), channels, address<T>(values),
                     address<T>(maxima), address<T>(winners)});
  });
}

at::Tensor pool_kernel(const at::Tensor& features, const at::Tensor& neighbors) {
  check_features_and_map(ArgumentChecker("sparse_max_pool"), features, neighbors);
  at::Tensor maxima =
      allocate({neighbors.sym_size(0), features.sym_size(1)}, features.scalar_type(), features);
  if (features.is_meta()) return maxima;

  const OutputBuffer result(maxima, opmath_type(features));
  find_maxima(features, neighbors, result.tensor(), at::Tensor());
  result.copy_back();
  return maxima;
}

at::Tensor pool_backward_kernel(const at::Tensor& grad, const at::Tensor& features,
                                const at::Tensor& neighbors, const at::Tensor& inverse) {
  const ArgumentChecker check("_sparse_max_pool_backward");
  check_features_and_map(check, features, neighbors);
  check.shape("grad", grad, {neighbors.sym_size(0), features.sym_size(1)}, "the maxima");
  check.same_dtype_and_device("grad", grad, "features", features);
  check_inverse(check, inverse, features, neighbors);
  at::Tensor grad_features = allocate(features.sym_sizes(), features.scalar_type(), features);
  if (features.is_meta()) return grad_features;

  const at::Tensor winners = allocate(grad.sym_sizes(), opmath_type(grad), grad);
  find_maxima(features, neighbors, allocate(grad.sym_sizes(), opmath_type(grad), grad), winners);
  const at::Tensor grads = contiguous_opmath(grad);
  const at::Tensor entries = inverse.contiguous();
  const OutputBuffer result(grad_features, grads.scalar_type());
  const int64_t channels = grads.size(1);
  dispatch_opmath(dtype_of(grads), [&]<class T>(T) {
    run_step(grads, {entries.size(0)}, channels,
             Unpool<T>{map_of(entries, grads.size(0)), channels, address<T>(grads),
                       address<T>(winners), address<T>(result.tensor())});
  });
  result.copy_back();
  return grad_features;
}

struct PoolDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*maxima*/, const at::Tensor& features,
                            const at::Tensor& neighbors) {
    ctx->save_for_backward({features, neighbors});
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const at::Tensor& features = saved[0];
    const at::Tensor& neighbors = saved[1];
    return {_sparse_max_pool_backward(grads[0], features, neighbors,
                                      invert_neighbors(neighbors, features.sym_size(0)))};
  }
};

}  // namespace
}  // namespace sparse_ops

at::Tensor sparse_max_pool(const at::Tensor& features, const at::Tensor& neighbors) {
  return call<sparse_max_pool>(features, neighbors);
}

template <>
Implementation<sparse_max_pool> implementation() {
  return {.kernel = sparse_ops::pool_kernel,
          .autograd = differentiate<sparse_max_pool, sparse_ops::PoolDerivative>};
}

at::Tensor _sparse_max_pool_backward(const at::Tensor& grad, const at::Tensor& features,
                                     const at::Tensor& neighbors, const at::Tensor& inverse) {
  return call<_sparse_max_pool_backward>(grad, features, neighbors, inverse);
}

template <>
Implementation<_sparse_max_pool_backward> implementation() {
  return {
      .kernel = sparse_ops::pool_backward_kernel,
      .autograd = differentiate<_sparse_max_pool_backward, NoSecondDerivative<sparse_max_pool>>};
}

}  // namespace sceneops
