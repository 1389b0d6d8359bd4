#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/site_set.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

at::Tensor dense_kernel(const at::Tensor& features, const at::Tensor& sites,
                        c10::SymIntArrayRef spatial_shape, c10::SymInt batch_size) {
  const ArgumentChecker check("sparse_to_dense");
  check_sparse_tensor(check, features, sites, spatial_shape, batch_size);
  c10::SymDimVector shape{batch_size, features.sym_size(1)};
  shape.append(spatial_shape.begin(), spatial_shape.end());
  check.result_fits("spatial_shape", spatial_shape, shape, features.element_size(),
                    features.device());
  at::Tensor dense = allocate(shape, features.scalar_type(), features);
  if (features.is_meta()) return dense;

  SiteSet set(check, sites, grid_of(spatial_shape, batch_size));
  set.densify(features.contiguous(), dense);
  set.check_or_defer();
  return dense;
}

// Made of torch's operators, so it can be differentiated again.
struct DenseDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*dense*/,
                            const at::Tensor& /*features*/, const at::Tensor& sites,
                            const auto&... /*sizes*/) {
    ctx->save_for_backward({sites});
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const at::Tensor sites = ctx->get_saved_variables()[0].to(at::kLong);
    c10::List<std::optional<at::Tensor>> columns;
    for (int64_t axis = 0; axis < grads[0].dim() - 1; ++axis) {
      columns.push_back(sites.select(1, axis));
    }
    return {grads[0].movedim(1, -1).index(columns)};
  }
};

}  // namespace
}  // namespace sparse_ops

at::Tensor sparse_to_dense(const at::Tensor& features, const at::Tensor& sites,
                           c10::SymIntArrayRef spatial_shape, c10::SymInt batch_size) {
  return call<sparse_to_dense>(features, sites, spatial_shape, batch_size);
}

template <>
Implementation<sparse_to_dense> implementation() {
  return {.kernel = sparse_ops::dense_kernel,
          .autograd = differentiate<sparse_to_dense, sparse_ops::DenseDerivative>};
}

}  // namespace sceneops
