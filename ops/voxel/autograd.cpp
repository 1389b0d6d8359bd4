#include "ops/voxel/autograd.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/searchsorted.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/common/derivatives.h"
#include "ops/common/tensor_maps.h"
#include "ops/voxel/checks.h"

namespace sceneops::voxel_ops::autograd {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

// Each function below has one differentiable argument, its first.
variable_list first_of(size_t arguments, at::Tensor gradient) {
  variable_list gradients(arguments);
  gradients[0] = std::move(gradient);
  return gradients;
}

at::Tensor indices_along(const at::Tensor& integers, int64_t axis) {
  return at::arange(c10::Scalar(integers.sym_size(axis)), integers.options());
}

// Each point's place among those of its voxel, which it shares with no other.
at::Tensor slots_of(const at::Tensor& point_to_voxel) {
  const auto [sorted, order] = point_to_voxel.sort(/*stable=*/std::optional(true), -1, false);
  return order.scatter(-1, order, indices_along(sorted, -1).sub(at::searchsorted(sorted, sorted)));
}

struct VoxelizeFunction : torch::autograd::Function<VoxelizeFunction> {
  // run() returns the operator's results.
  template <class Run>
  static variable_list forward(AutogradContext* ctx, const at::Tensor& /*points*/, const Run& run) {
    const BelowAutograd guard;
    variable_list results = std::apply([](auto... all) { return variable_list{all...}; }, run());
    ctx->save_for_backward({results[3]});
    return results;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const at::Tensor& grad = grads[0];
    const at::Tensor point_to_voxel = ctx->get_saved_variables()[0];
    const at::Tensor slots = slots_of(point_to_voxel);
    const at::Tensor is_dropped =
        point_to_voxel.lt(0).logical_or(slots.ge(c10::Scalar(grad.sym_size(-2))));
    c10::List<std::optional<at::Tensor>> places;
    if (point_to_voxel.dim() == 2) places.push_back(indices_along(point_to_voxel, 0).unsqueeze(1));
    // The points that were not kept read a first voxel of zeros.
    places.push_back(point_to_voxel.add(1).masked_fill(is_dropped, 0));
    places.push_back(slots.masked_fill(is_dropped, 0));
    return first_of(2, at::constant_pad_nd(grad, {0, 0, 0, 0, 1, 0}).index(places));
  }
};

// Only what the kernels read, so that callers may change the coordinates and counts in place.
constexpr size_t kSavedOfGrouping = 3;

void save(AutogradContext* ctx, const Grouping& grouping, const variable_list& others = {}) {
  variable_list saved{grouping.point_to_voxel, grouping.order, grouping.offsets};
  saved.insert(saved.end(), others.begin(), others.end());
  ctx->save_for_backward(std::move(saved));
}

Grouping grouping_in(const variable_list& saved) {
  const at::Tensor& offsets = saved[2];
  const at::Tensor unread = offsets.new_empty_symint({offsets.sym_size(0) - 1}, at::kInt);
  return {unread, unread, saved[0], saved[1], offsets};
}

struct ReduceFunction : torch::autograd::Function<ReduceFunction> {
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& feats, const Grouping& grouping,
                            std::string_view reduce) {
    const BelowAutograd guard;
    at::Tensor voxel_feats = sceneops::reduce_groups(feats, grouping, reduce);
    save(ctx, grouping, reduce == "max" ? variable_list{feats, voxel_feats} : variable_list{});
    ctx->saved_data["is_mean"] = reduce == "mean";
    return voxel_feats;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    const Grouping grouping = grouping_in(saved);
    at::Tensor grad = grads[0];
    if (constexpr size_t kFeats = kSavedOfGrouping; saved.size() > kFeats) {
      return first_of(3, _reduce_max_backward(grad, saved[kFeats].detach(),
                                              saved[kFeats + 1].detach(), grouping));
    }
    if (ctx->saved_data["is_mean"].toBool()) {
      const at::Tensor counts = grouping.offsets.slice(0, 1).sub(grouping.offsets.slice(0, 0, -1));
      grad = widened(grad).div(counts.unsqueeze(1)).to(grad.scalar_type());
    }
    return first_of(3, sceneops::gather_voxels(grad, grouping));
  }
};

struct GatherFunction : torch::autograd::Function<GatherFunction> {
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& voxel_feats,
                            const Grouping& grouping) {
    const BelowAutograd guard;
    save(ctx, grouping);
    return sceneops::gather_voxels(voxel_feats, grouping);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const Grouping grouping = grouping_in(ctx->get_saved_variables());
    return first_of(2, sceneops::reduce_groups(grads[0], grouping, "sum"));
  }
};

// Painting a canvas and reading it back are each other's derivative.
struct CanvasFunction : torch::autograd::Function<CanvasFunction> {
  // run() returns the operator's result.
  template <class Run>
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& values, const at::Tensor& coors,
                            const Run& run) {
    const BelowAutograd guard;
    ctx->save_for_backward({coors});
    ctx->saved_data["shape"] = values.sym_sizes();
    return run();
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const at::Tensor& grad = grads[0];
    const at::Tensor coors = ctx->get_saved_variables()[0];
    if (grad.dim() == 4) return first_of(3, _scatter_pillars_backward(grad, coors));
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    return first_of(3, sceneops::scatter_pillars(grad, coors, shape[0], shape[2], shape[3]));
  }
};

}  // namespace

Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                at::ArrayRef<double> point_range, c10::SymInt max_points, c10::SymInt max_voxels) {
  const auto run = [&] {
    return sceneops::voxelize(points, voxel_size, point_range, max_points, max_voxels);
  };
  if (!needs_derivative(points)) return without_autograd(run);
  const variable_list results = VoxelizeFunction::apply(points, run);
  return {results[0], results[1], results[2], results[3]};
}

PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                             at::ArrayRef<double> point_range, c10::SymInt max_points,
                             c10::SymInt max_voxels) {
  const auto run = [&] {
    return sceneops::voxelize_padded(points, voxel_size, point_range, max_points, max_voxels);
  };
  if (!needs_derivative(points)) return without_autograd(run);
  const variable_list results = VoxelizeFunction::apply(points, run);
  return {results[0], results[1], results[2], results[3], results[4]};
}

Voxels dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors, std::string_view reduce) {
  check_dynamic_scatter(feats, coors, reduce);
  const Grouping grouping = sceneops::group_points(coors);
  return {sceneops::reduce_groups(feats, grouping, reduce), grouping.voxel_coors,
          grouping.num_points, grouping.point_to_voxel};
}

GroupingTuple group_points(const at::Tensor& coors) {
  const BelowAutograd guard;
  return std::tuple_cat(sceneops::group_points(coors).list());
}

at::Tensor reduce_groups(const at::Tensor& feats, at::TensorList tensors, std::string_view reduce) {
  const Grouping grouping = grouping_of("reduce_groups", tensors);
  if (needs_derivative(feats)) return ReduceFunction::apply(feats, grouping, reduce);
  return without_autograd([&] { return sceneops::reduce_groups(feats, grouping, reduce); });
}

at::Tensor gather_voxels(const at::Tensor& voxel_feats, at::TensorList tensors) {
  const Grouping grouping = grouping_of("gather_voxels", tensors);
  if (needs_derivative(voxel_feats)) return GatherFunction::apply(voxel_feats, grouping);
  return without_autograd([&] { return sceneops::gather_voxels(voxel_feats, grouping); });
}

at::Tensor reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                               const at::Tensor& maxima, at::TensorList tensors) {
  const Grouping grouping = grouping_of("_reduce_max_backward", tensors);
  const auto spread = [&](const at::Tensor& values) {
    const BelowAutograd guard;
    return _reduce_max_backward(values, feats, maxima, grouping);
  };
  if (!needs_derivative(grad)) return spread(grad);
  const at::Tensor is_no_maximum = spread(at::ones_like(grad)).eq(0);
  return sceneops::gather_voxels(grad, grouping).masked_fill(is_no_maximum, 0);
}

at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                           c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                           bool channels_last) {
  const auto run = [&] {
    return sceneops::scatter_pillars(features, coors, batch_size, height, width, channels_last);
  };
  return needs_derivative(features) ? CanvasFunction::apply(features, coors, run)
                                    : without_autograd(run);
}

at::Tensor scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
  return CanvasFunction::apply(grad, coors, [&] { return _scatter_pillars_backward(grad, coors); });
}

}  // namespace sceneops::voxel_ops::autograd
