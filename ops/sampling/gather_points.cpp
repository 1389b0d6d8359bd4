// gather_points, interpolate_points and their transpose. Each is linear in its features and in its
// weights, so the three give each other's derivatives of any order.

#include <ATen/ops/ones.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/common/torch/weighted_rows.h"
#include "ops/sampling/kernels.h"
#include "ops/sampling/sampling.h"

namespace sceneops {
namespace sampling_ops {
namespace {

// `weights` may be undefined.
void check_links(const ArgumentChecker& check, std::string_view name, const at::Tensor& features,
                 const at::Tensor& idx, const at::Tensor& weights, bool needs_taps) {
  check.require(features.dim() == 3, name, features.sym_sizes(), "have shape (B, C, N)");
  check.floating(name, features);
  check.require((idx.dim() == 3 || (idx.dim() == 2 && !needs_taps)) &&
                    are_equal(idx.sym_size(0), features.sym_size(0)),
                "idx", idx.sym_sizes(), "have shape ", needs_taps ? "" : "(B, M) or ",
                "(B, M, K), with the batch of ", name, ", ", features.sym_size(0));
  check.integers("idx", idx);
  check.same_device("idx", idx, name, features);
  if (!weights.defined()) return;
  check.shape("weights", weights, idx.sym_sizes(), "idx");
  check.floating("weights", weights);
  check.require_dtype(weights.scalar_type() != at::kDouble || features.scalar_type() == at::kDouble,
                      "weights", weights, "be float64 only if ", name, " is");
  check.same_device("weights", weights, name, features);
}

// Holds (B, M, K) indices and weights as the kernels read them.
class Links {
 public:
  Links(const at::Tensor& idx, const at::Tensor& weights, at::ScalarType opmath)
      : idx_(idx.contiguous()),
        weights_(weights.defined() ? contiguous_as(weights, opmath) : weights) {}

  // One wide access then serves several channels, which pays for a copy of the features.
  bool gains_from_packing(int64_t points) const {
    return idx_.is_cuda() && idx_.size(1) * idx_.size(2) >= 2 * points;
  }

  LinkParams params(const at::Tensor& values, const at::Tensor& features, bool is_packed) const {
    return {
        dtype_of(values),
        features.size(0),
        features.size(1),
        features.size(2),
        idx_.size(1),
        idx_.size(2),
        idx_.const_data_ptr(),
        static_cast<int>(idx_.element_size()),
        address<void>(weights_),
        address<void>(values),
        {address<void>(features), features.stride(0), features.stride(1), 0, features.stride(2)},
        is_packed};
  }

 private:
  at::Tensor idx_;
  at::Tensor weights_;
};

// Packed (B, C, N) features. They are zeros if `clears`, and their padding always is.
at::Tensor allocate_packed(at::IntArrayRef sizes, at::ScalarType type, const at::Tensor& near,
                           bool clears) {
  const int64_t padded = round_up(sizes[1], kPackedChannels);
  const at::Tensor rows = allocate({sizes[0], sizes[2], padded}, type, near);
  if (clears || padded != sizes[1]) rows.zero_();
  return rows.narrow(2, 0, sizes[1]).mT();
}

// Fills `result`, whose last axes have idx.size(1) values.
void run_blend(const at::Tensor& features, const at::Tensor& idx, const at::Tensor& weights,
               const at::Tensor& result) {
  if (result.numel() == 0) return;
  const Links links(idx, weights, opmath_type(features));
  const at::ScalarType type = kernel_type(features);
  const bool packs = features.numel() > 0 && links.gains_from_packing(features.size(2));
  const at::Tensor source =
      packs ? allocate_packed(features.sizes(), type, features, false).copy_(features)
            : features.to(type);
  const OutputBuffer values(result, type);
  const LinkParams params = links.params(values.tensor(), source, packs);
  on_device(result.device(), [&](auto device) { blend(device, params); });
  values.copy_back();
}

at::Tensor gather_kernel(const at::Tensor& features, const at::Tensor& idx) {
  const ArgumentChecker check("gather_points");
  check_links(check, "features", features, idx, {}, false);
  c10::SymDimVector sizes(idx.sym_sizes());
  sizes.insert(sizes.begin() + 1, features.sym_size(1));
  check.result_fits("idx", idx.sym_sizes(), sizes, features.element_size(), features.device());
  at::Tensor result = allocate(sizes, features.scalar_type(), features);
  if (!features.is_meta()) run_blend(features, idx.flatten(1).unsqueeze(2), {}, result);
  return result;
}

at::Tensor interpolate_kernel(const at::Tensor& features, const at::Tensor& idx,
                              const at::Tensor& weights) {
  check_links(ArgumentChecker("interpolate_points"), "features", features, idx, weights, true);
  at::Tensor result = allocate({features.sym_size(0), features.sym_size(1), idx.sym_size(1)},
                               features.scalar_type(), features);
  if (!features.is_meta()) run_blend(features, idx, weights, result);
  return result;
}

// The (B, C, N) sums, in a fixed order.
at::Tensor spread_in_order(const at::Tensor& values, const at::Tensor& idx,
                           const at::Tensor& weights, int64_t points) {
  const int64_t batch = values.size(0);
  const at::Tensor wide = idx.to(at::kLong);
  const at::Tensor starts = at::arange(batch, wide.options()).mul(points).view({-1, 1, 1});
  const at::Tensor targets =
      wide.add(starts).masked_fill(wide.lt(0).logical_or(wide.ge(points)), -1);
  const at::Tensor rows = contiguous_opmath(values.mT()).flatten(0, 1);
  const at::Tensor factors =
      weights.defined() ? weights.to(rows.scalar_type()) : at::ones(idx.sizes(), rows.options());
  return sum_weighted_rows(rows, targets.flatten(0, 1), factors, batch * points)
      .view({batch, points, -1})
      .mT();
}

at::Tensor spread_kernel(const at::Tensor& values, const at::Tensor& idx,
                         const std::optional<at::Tensor>& given_weights, c10::SymInt points) {
  const ArgumentChecker check("_spread_points");
  const at::Tensor weights = given_weights.value_or(at::Tensor());
  check_links(check, "values", values, idx, weights, true);
  check.require(are_equal(idx.sym_size(1), values.sym_size(2)), "idx", idx.sym_sizes(),
                "have a row for each of the values, ", values.sym_sizes());
  check.require(is_at_least(points, 0), "points", points, "not be negative");
  const c10::SymDimVector sizes{values.sym_size(0), values.sym_size(1), points};
  check.result_fits("points", points, sizes, values.element_size(), values.device());
  at::Tensor result = allocate(sizes, values.scalar_type(), values);
  if (values.is_meta()) return result;
  if (result.numel() == 0 || idx.numel() == 0) return result.zero_();
  if (must_add_in_order(values)) {
    return result.copy_(spread_in_order(values, idx, weights, result.size(2)));
  }

  const at::ScalarType type = opmath_type(values);
  const Links links(idx, weights, type);
  const bool packs = links.gains_from_packing(result.size(2));
  const at::Tensor sums = packs ? allocate_packed(result.sizes(), type, values, true)
                                : OutputBuffer(result, type).tensor().zero_();
  const at::Tensor source = contiguous_as(values, kernel_type(values));
  const LinkParams params = links.params(source, sums, packs);
  on_device(values.device(), [&](auto device) { spread(device, params); });
  return sums.is_same(result) ? result : result.copy_(sums);
}

at::Tensor weights_gradient(const at::Tensor& features, const at::Tensor& idx,
                            const at::Tensor& values) {
  return to_opmath(gather_points(features, idx)).mul(values.unsqueeze(3)).sum(1);
}

struct GatherDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& features,
                            const at::Tensor& idx) {
    ctx->save_for_backward({idx});
    ctx->saved_data["points"] = features.sym_size(2);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const at::Tensor idx = ctx->get_saved_variables()[0];
    return {_spread_points(grads[0].flatten(2), idx.flatten(1).unsqueeze(2), {},
                           ctx->saved_data["points"].toSymInt())};
  }
};

struct InterpolateDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& features,
                            const at::Tensor& idx, const at::Tensor& weights) {
    ctx->save_for_backward({weights.requires_grad() ? features : at::Tensor(), idx, weights});
    ctx->saved_data["points"] = features.sym_size(2);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    Gradients gradients(3);
    if (ctx->needs_input_grad(0)) {
      gradients[0] =
          _spread_points(grads[0], saved[1], saved[2], ctx->saved_data["points"].toSymInt());
    }
    if (ctx->needs_input_grad(2)) gradients[2] = weights_gradient(saved[0], saved[1], grads[0]);
    return gradients;
  }
};

struct SpreadDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& values,
                            const at::Tensor& idx, const std::optional<at::Tensor>& weights,
                            const c10::SymInt& /*points*/) {
    ctx->save_for_backward({values, idx, weights.value_or(at::Tensor())});
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    if (!saved[2].defined()) return {gather_points(grads[0], saved[1]).sum(3)};
    Gradients gradients(3);
    if (ctx->needs_input_grad(0)) gradients[0] = interpolate_points(grads[0], saved[1], saved[2]);
    if (ctx->needs_input_grad(2)) gradients[2] = weights_gradient(grads[0], saved[1], saved[0]);
    return gradients;
  }
};

}  // namespace
}  // namespace sampling_ops

at::Tensor gather_points(const at::Tensor& features, const at::Tensor& idx) {
  return call<gather_points>(features, idx);
}

template <>
Implementation<gather_points> implementation() {
  return {.kernel = sampling_ops::gather_kernel,
          .autograd = differentiate<gather_points, sampling_ops::GatherDerivative>};
}

at::Tensor interpolate_points(const at::Tensor& features, const at::Tensor& idx,
                              const at::Tensor& weights) {
  return call<interpolate_points>(features, idx, weights);
}

template <>
Implementation<interpolate_points> implementation() {
  return {.kernel = sampling_ops::interpolate_kernel,
          .autograd = differentiate<interpolate_points, sampling_ops::InterpolateDerivative>};
}

at::Tensor _spread_points(const at::Tensor& values, const at::Tensor& idx,
                          const std::optional<at::Tensor>& weights, c10::SymInt points) {
  return call<_spread_points>(values, idx, weights, points);
}

template <>
Implementation<_spread_points> implementation() {
  return {.kernel = sampling_ops::spread_kernel,
          .autograd = differentiate<_spread_points, sampling_ops::SpreadDerivative>};
}

}  // namespace sceneops
