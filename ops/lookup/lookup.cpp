// pyramid_lookup and feature_lookup, which share their backward operator.

#include "ops/lookup/lookup.h"

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/common/torch/weighted_rows.h"
#include "ops/lookup/host.h"

namespace sceneops {
namespace lookup_ops {
namespace {

at::Tensor looked_up(std::string_view name, const Query& query) {
  const at::Tensor& table = query.table;
  at::Tensor result =
      allocate(query.check_shapes(ArgumentChecker(name)), table.scalar_type(), table);
  if (!result.is_meta()) query.look_up_into(result, /*is_nhwc=*/false);
  return result;
}

at::Tensor pyramid_lookup_kernel(const at::Tensor& pyramid, const at::Tensor& coords,
                                 c10::SymIntArrayRef size, int64_t levels, int64_t radius) {
  return looked_up("pyramid_lookup", {{}, pyramid, coords, size, levels, radius});
}

at::Tensor feature_lookup_kernel(const at::Tensor& first, const at::Tensor& features,
                                 const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels,
                                 int64_t radius) {
  ArgumentChecker("feature_lookup").require(first.defined(), "first", "None", "be a tensor");
  return looked_up("feature_lookup", {first, features, coords, size, levels, radius});
}

void write_coords_gradient(const Query& query, const at::Tensor& grad, const at::Tensor& result) {
  const at::Tensor slopes = allocate(grad.sym_sizes(), grad.scalar_type(), grad);
  for (size_t axis = 0; axis < query.size.size(); ++axis) {
    query.look_up_into(slopes, /*is_nhwc=*/false, axis == 0 ? Slope::kByX : Slope::kByY);
    result.select(1, static_cast<int64_t>(axis)).copy_(to_opmath(slopes).mul_(grad).sum(1));
  }
}

void write_pyramid_gradient(const Query& query, const at::Tensor& grad, const at::Tensor& result) {
  const OutputBuffer buffer(result, kernel_type(result));
  Query dense = query;
  dense.table = buffer.tensor().zero_();
  const Operands operands(dense, kernel_type(result));
  const at::Tensor grads = contiguous_as(grad.permute({0, 2, 3, 1}), kernel_type(result));
  const SpreadParams params{operands.params, address<void>(grads), address<void>(dense.table),
                            nullptr, nullptr};
  on_device(grad.device(), [&](auto device) { spread(device, params); });
  buffer.copy_back();
}

// A result that is not wanted is undefined.
void write_feature_gradients(const Query& query, const at::Tensor& grad,
                             const at::Tensor& grad_first, const at::Tensor& grad_features) {
  const at::ScalarType type = opmath_type(grad);
  const Operands operands(query, type);
  const Lookup& lookup = operands.params;
  const bool sorts = grad_features.defined() && must_add_in_order(grad);
  const at::Tensor grads = contiguous_as(grad.permute({0, 2, 3, 1}), type);
  const at::Tensor scores = allocate(
      {lookup.pixels(), int64_t{lookup.levels.count} * lookup.window_scores()}, type, grad);
  const at::Tensor targets = sorts ? allocate(scores.sym_sizes(), at::kLong, grad) : at::Tensor();
  at::Tensor by_first;
  at::Tensor by_features;
  if (grad_first.defined()) by_first = allocate(operands.first.sym_sizes(), type, grad);
  if (grad_features.defined() && !sorts) {
    by_features = allocate(operands.table.sym_sizes(), type, grad).zero_();
  }
  on_device(grad.device(), [&](auto device) {
    spread(device, {lookup, address<void>(grads), nullptr, address<void>(scores),
                    address<int64_t>(targets)});
    feature_gradients(device, {lookup, address<void>(scores), address<void>(by_first),
                               address<void>(by_features)});
  });
  if (sorts) {
    by_features = sum_weighted_rows(operands.first.flatten(0, 2), targets, scores,
                                    operands.table.numel() / lookup.channels)
                      .view_as(operands.table);
  }
  const int64_t channels = query.first.size(1);
  if (grad_first.defined()) grad_first.permute({0, 2, 3, 1}).copy_(by_first.narrow(3, 0, channels));
  if (grad_features.defined()) grad_features.copy_(by_features.narrow(-1, 0, channels));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lookup_backward_kernel(
    const at::Tensor& grad, const std::optional<at::Tensor>& first, const at::Tensor& table,
    const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels, int64_t radius,
    std::array<bool, 3> output_mask) {
  const ArgumentChecker check("_lookup_backward");
  const Query query{first.value_or(at::Tensor()), table, coords, size, levels, radius};
  check.shape("grad", grad, query.check_shapes(check), "the result");
  check.same_dtype_and_device("grad", grad, "table", table);
  const at::Tensor grad_first =
      output_mask[0] && query.first.defined()
          ? allocate_map(query.first.sym_sizes(), table.scalar_type(), table)
          : at::Tensor();
  const at::Tensor grad_table = allocate_gradient(table, output_mask[1]);
  const at::Tensor grad_coords = allocate_gradient(coords, output_mask[2]);
  std::tuple results{or_empty(grad_first, table), or_empty(grad_table, table),
                     or_empty(grad_coords, table)};
  if (table.is_meta()) return results;

  if (grad_coords.defined()) write_coords_gradient(query, grad, grad_coords.zero_());
  if (grad.numel() == 0 || table.numel() == 0) {
    std::get<0>(results).zero_();
    std::get<1>(results).zero_();
  } else if (!query.first.defined()) {
    if (grad_table.defined()) write_pyramid_gradient(query, grad, grad_table);
  } else if (grad_first.defined() || grad_table.defined()) {
    write_feature_gradients(query, grad, grad_first, grad_table);
  }
  return results;
}

// For either lookup. The tensors of pyramid_lookup are the last two of feature_lookup's three.
struct LookupDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& first,
                            const at::Tensor& table, const at::Tensor& coords,
                            c10::SymIntArrayRef size, int64_t levels, int64_t radius) {
    ctx->save_for_backward({first, table, coords});
    ctx->saved_data["size"] = size;
    save_options(ctx, levels, radius);
  }

  static void setup_context(Context* ctx, const at::Tensor& result, const at::Tensor& pyramid,
                            const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels,
                            int64_t radius) {
    setup_context(ctx, result, at::Tensor(), pyramid, coords, size, levels, radius);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto [levels, radius] = saved_options<int64_t, int64_t>(ctx);
    const size_t skipped = saved[0].defined() ? 0 : 1;
    std::array<bool, 3> wanted{};
    for (size_t i = skipped; i < wanted.size(); ++i) wanted[i] = ctx->needs_input_grad(i - skipped);
    const auto [grad_first, grad_table, grad_coords] = lookup_backward(
        grads[0], saved[0].defined() ? std::optional(saved[0]) : std::nullopt, saved[1], saved[2],
        ctx->saved_data["size"].toSymIntVector(), levels, radius, wanted);
    const Gradients all{grad_first, grad_table, grad_coords};
    Gradients results;
    for (size_t i = skipped; i < wanted.size(); ++i) {
      results.push_back(wanted[i] ? all[i] : at::Tensor());
    }
    return results;
  }
};

}  // namespace

std::tuple<at::Tensor, at::Tensor, at::Tensor> lookup_backward(
    const at::Tensor& grad, const std::optional<at::Tensor>& first, const at::Tensor& table,
    const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels, int64_t radius,
    std::array<bool, 3> output_mask) {
  return call<lookup_backward>(grad, first, table, coords, size, levels, radius, output_mask);
}

}  // namespace lookup_ops

template <>
Implementation<lookup_ops::lookup_backward> implementation() {
  return {.kernel = lookup_ops::lookup_backward_kernel,
          .autograd = differentiate<lookup_ops::lookup_backward,
                                    NoSecondDerivative<lookup_ops::lookup_backward>>};
}

at::Tensor pyramid_lookup(const at::Tensor& pyramid, const at::Tensor& coords,
                          c10::SymIntArrayRef size, int64_t levels, int64_t radius) {
  return call<pyramid_lookup>(pyramid, coords, size, levels, radius);
}

template <>
Implementation<pyramid_lookup> implementation() {
  return {.kernel = lookup_ops::pyramid_lookup_kernel,
          .autograd = differentiate<pyramid_lookup, lookup_ops::LookupDerivative>};
}

at::Tensor feature_lookup(const at::Tensor& first, const at::Tensor& features,
                          const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels,
                          int64_t radius) {
  return call<feature_lookup>(first, features, coords, size, levels, radius);
}

template <>
Implementation<feature_lookup> implementation() {
  return {.kernel = lookup_ops::feature_lookup_kernel,
          .autograd = differentiate<feature_lookup, lookup_ops::LookupDerivative>};
}

}  // namespace sceneops
