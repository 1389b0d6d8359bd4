// chamfer: a search for the nearest neighbour in both directions at once.

#include "ops/chamfer/chamfer.h"

#include "ops/chamfer/search.h"
#include "ops/common/torch/operator.h"

namespace sceneops {
namespace chamfer_ops {
namespace {

ChamferResult chamfer_kernel(const at::Tensor& x, const at::Tensor& y, const Lengths& x_lengths,
                             const Lengths& y_lengths, int64_t norm) {
  const Arguments arguments{"chamfer",
                            {{{x, "x", x_lengths.value_or(at::Tensor()), "x_lengths"},
                              {y, "y", y_lengths.value_or(at::Tensor()), "y_lengths"}}},
                            norm,
                            1};
  check_arguments(arguments);
  const Results from_x = allocate_results(x.sym_sizes().slice(0, 2), x);
  const Results from_y = allocate_results(y.sym_sizes().slice(0, 2), y);
  if (!x.is_meta()) run_search(arguments, from_x, from_y);
  return {from_x.distances, from_y.distances, from_x.indices, from_y.indices};
}

}  // namespace
}  // namespace chamfer_ops

ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                      const std::optional<at::Tensor>& x_lengths,
                      const std::optional<at::Tensor>& y_lengths, int64_t norm) {
  return call<chamfer>(x, y, x_lengths, y_lengths, norm);
}

template <>
Implementation<chamfer> implementation() {
  return {.kernel = chamfer_ops::chamfer_kernel,
          .autograd = differentiate<chamfer, chamfer_ops::SearchDerivative>};
}

}  // namespace sceneops
