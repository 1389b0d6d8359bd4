// reduce_groups and gather_voxels, which are each other's derivative, and the backward operator of
// the maximum. All can be differentiated any number of times.

#include <ATen/ops/ones_like.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/grouping.h"
#include "ops/voxel/kernels.h"

namespace sceneops {
namespace voxel_ops {
namespace {

// `name` is the operator's.
Grouping grouping_of(std::string_view name, at::TensorList tensors) {
  const ArgumentChecker check(name);
  check.require(tensors.size() == Grouping::kTensors, "grouping", tensors.size(),
                "hold the 5 tensors that group_points returns");
  Grouping grouping{tensors[0], tensors[1], tensors[2], tensors[3], tensors[4]};
  const auto check_vector = [&](std::string_view part, const at::Tensor& tensor,
                                at::ScalarType type) {
    check.require(tensor.dim() == 1 && is_at_most(tensor.sym_size(0), kMaxPoints + 1), part,
                  tensor.sym_sizes(), "be a vector from group_points");
    check.dtype(part, tensor, type);
    check.same_device(part, tensor, "grouping.voxel_coors", grouping.voxel_coors);
  };
  check_vector("grouping.num_points", grouping.num_points, at::kInt);
  check_vector("grouping.point_to_voxel", grouping.point_to_voxel, at::kLong);
  check_vector("grouping.order", grouping.order, at::kLong);
  check_vector("grouping.offsets", grouping.offsets, at::kLong);
  check.require(are_equal(grouping.order.sym_size(0), grouping.point_to_voxel.sym_size(0)),
                "grouping.order", grouping.order.sym_sizes(),
                "have the shape of grouping.point_to_voxel, ", grouping.point_to_voxel.sym_sizes());
  check.require(are_equal(grouping.offsets.sym_size(0), grouping.num_points.sym_size(0) + 1),
                "grouping.offsets", grouping.offsets.sym_sizes(),
                "have one entry more than grouping.num_points, ", grouping.num_points.sym_sizes());
  return grouping;
}

void check_point_features(const ArgumentChecker& check, const at::Tensor& feats,
                          const Grouping& grouping) {
  check_features(check, "feats", feats, "the grouping's points", grouping.point_to_voxel);
}

void check_voxel_features(const ArgumentChecker& check, std::string_view name,
                          const at::Tensor& feats, const Grouping& grouping) {
  check_features(check, name, feats, "the grouping's voxels", grouping.num_points);
}

// The tensors behind Groups.
struct GroupTensors {
  explicit GroupTensors(const Grouping& grouping)
      : point_to_voxel(grouping.point_to_voxel.contiguous()),
        order(grouping.order.contiguous()),
        offsets(grouping.offsets.contiguous()) {}

  Groups groups() const {
    return {point_to_voxel.const_data_ptr<int64_t>(), order.const_data_ptr<int64_t>(),
            offsets.const_data_ptr<int64_t>(), static_cast<int>(order.numel()),
            static_cast<int>(offsets.numel() - 1)};
  }

  at::Tensor point_to_voxel;
  at::Tensor order;
  at::Tensor offsets;
};

at::Tensor reduce_groups_kernel(const at::Tensor& feats, at::TensorList tensors,
                                std::string_view reduce) {
  const Grouping grouping = grouping_of("reduce_groups", tensors);
  const Reduction reduction = reduction_named("reduce_groups", reduce);
  check_point_features(ArgumentChecker("reduce_groups"), feats, grouping);
  at::Tensor voxel_feats =
      allocate({grouping.num_points.sym_size(0), feats.sym_size(1)}, feats.scalar_type(), feats);
  if (feats.is_meta() || voxel_feats.numel() == 0) return voxel_feats;

  const GroupTensors group_tensors(grouping);
  const Groups groups = group_tensors.groups();
  const at::Tensor values = contiguous_as(feats, kernel_type(feats));
  const OutputBuffer result(voxel_feats, values.scalar_type());
  const at::Tensor runs =
      allocate({groups.slots_below(groups.levels() + 1), feats.size(1)}, opmath_type(feats), feats);
  const ReduceParams params{dtype_of(values),
                            {groups, reduction, matrix_of(values), address<void>(runs),
                             address<void>(result.tensor()), 0}};
  on_device(feats.device(), [&](auto device) { reduce_voxels(device, params); });
  result.copy_back();
  return voxel_feats;
}

at::Tensor gather_voxels_kernel(const at::Tensor& voxel_feats, at::TensorList tensors) {
  const Grouping grouping = grouping_of("gather_voxels", tensors);
  check_voxel_features(ArgumentChecker("gather_voxels"), "voxel_feats", voxel_feats, grouping);
  at::Tensor feats = allocate({grouping.order.sym_size(0), voxel_feats.sym_size(1)},
                              voxel_feats.scalar_type(), voxel_feats);
  if (voxel_feats.is_meta() || feats.numel() == 0) return feats;

  const at::Tensor values = voxel_feats.contiguous();
  const at::Tensor voxels = grouping.point_to_voxel.contiguous();
  const RowCopyParams params{matrix_of(values), address<int64_t>(voxels), matrix_of(feats)};
  on_device(feats.device(), [&](auto device) { gather_rows(device, params); });
  return feats;
}

at::Tensor max_backward_kernel(const at::Tensor& grad, const at::Tensor& feats,
                               const at::Tensor& maxima, at::TensorList tensors) {
  const Grouping grouping = grouping_of("_reduce_max_backward", tensors);
  const ArgumentChecker check("_reduce_max_backward");
  check_point_features(check, feats, grouping);
  for (const auto& [name, tensor] : {std::pair("grad", grad), std::pair("maxima", maxima)}) {
    check_voxel_features(check, name, tensor, grouping);
    check.same_dtype_and_device(name, tensor, "feats", feats);
    check.require(are_equal(tensor.sym_size(1), feats.sym_size(1)), name, tensor.sym_sizes(),
                  "have the channels of feats, ", feats.sym_size(1));
  }
  at::Tensor grad_feats = allocate(feats.sym_sizes(), feats.scalar_type(), feats);
  if (feats.is_meta()) return grad_feats;
  if (feats.numel() == 0 || grad.numel() == 0) return grad_feats.zero_();

  const GroupTensors group_tensors(grouping);
  const at::ScalarType type = kernel_type(feats);
  const at::Tensor values = contiguous_as(feats, type);
  const at::Tensor largest = contiguous_as(maxima, type);
  const at::Tensor grad_largest = contiguous_as(grad, type);
  const OutputBuffer result(grad_feats, type);
  const MaxGradientParams params{group_tensors.groups(),         matrix_of(values),
                                 address<void>(largest),         address<void>(grad_largest),
                                 address<void>(result.tensor()), dtype_of(values)};
  on_device(feats.device(), [&](auto device) { max_gradient(device, params); });
  result.copy_back();
  return grad_feats;
}

// Of a grouping's list, only what the kernels read is saved: its last three tensors. So callers may
// change the coordinates and the counts in place.
constexpr size_t kSavedOfGrouping = 3;

void save_grouping(Context* ctx, at::TensorList grouping,
                   const std::vector<at::Tensor>& others = {}) {
  std::vector<at::Tensor> saved(grouping.end() - kSavedOfGrouping, grouping.end());
  saved.insert(saved.end(), others.begin(), others.end());
  ctx->save_for_backward(std::move(saved));
}

Grouping grouping_in(const std::vector<at::Tensor>& saved) {
  const at::Tensor& offsets = saved[2];
  const at::Tensor unread = offsets.new_empty_symint({offsets.sym_size(0) - 1}, at::kInt);
  return {unread, unread, saved[0], saved[1], offsets};
}

struct ReduceDerivative {
  static void setup_context(Context* ctx, const at::Tensor& voxel_feats, const at::Tensor& feats,
                            at::TensorList grouping, std::string_view reduce) {
    ctx->saved_data["is_mean"] = reduce == "mean";
    if (reduce == "max") return save_grouping(ctx, grouping, {feats, voxel_feats});
    save_grouping(ctx, grouping);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const auto saved = ctx->get_saved_variables();
    const Grouping grouping = grouping_in(saved);
    at::Tensor grad = grads[0];
    if (constexpr size_t kFeats = kSavedOfGrouping; saved.size() > kFeats) {
      return {
          _reduce_max_backward(grad, saved[kFeats].detach(), saved[kFeats + 1].detach(), grouping)};
    }
    if (ctx->saved_data["is_mean"].toBool()) {
      const at::Tensor counts = grouping.offsets.slice(0, 1).sub(grouping.offsets.slice(0, 0, -1));
      grad = to_opmath(grad).div(counts.unsqueeze(1)).to(grad.scalar_type());
    }
    return {gather_voxels(grad, grouping)};
  }
};

struct GatherDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*feats*/,
                            const at::Tensor& /*voxel_feats*/, at::TensorList grouping) {
    save_grouping(ctx, grouping);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    return {reduce_groups(grads[0], grouping_in(ctx->get_saved_variables()), "sum")};
  }
};

// Where `grad` is differentiated, the same result comes from operators that have derivatives.
at::Tensor max_backward_autograd(const at::Tensor& grad, const at::Tensor& feats,
                                 const at::Tensor& maxima, at::TensorList grouping) {
  const auto spread = [&](const at::Tensor& values) {
    return without_autograd(
        [&] { return unpacked::reduce_max_backward(values, feats, maxima, grouping); });
  };
  if (!needs_derivative(grad)) return spread(grad);
  const at::Tensor is_no_maximum = spread(at::ones_like(grad)).eq(0);
  return unpacked::gather_voxels(grad, grouping).masked_fill(is_no_maximum, 0);
}

}  // namespace

at::Tensor unpacked::reduce_groups(const at::Tensor& feats, at::TensorList grouping,
                                   std::string_view reduce) {
  return call<reduce_groups>(feats, grouping, reduce);
}

at::Tensor unpacked::gather_voxels(const at::Tensor& voxel_feats, at::TensorList grouping) {
  return call<gather_voxels>(voxel_feats, grouping);
}

at::Tensor unpacked::reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                         const at::Tensor& maxima, at::TensorList grouping) {
  return call<reduce_max_backward>(grad, feats, maxima, grouping);
}

}  // namespace voxel_ops

at::Tensor reduce_groups(const at::Tensor& feats, const Grouping& grouping,
                         std::string_view reduce) {
  return voxel_ops::unpacked::reduce_groups(feats, grouping.list(), reduce);
}

template <>
Implementation<voxel_ops::unpacked::reduce_groups> implementation() {
  return {
      .kernel = voxel_ops::reduce_groups_kernel,
      .autograd = differentiate<voxel_ops::unpacked::reduce_groups, voxel_ops::ReduceDerivative>};
}

at::Tensor gather_voxels(const at::Tensor& voxel_feats, const Grouping& grouping) {
  return voxel_ops::unpacked::gather_voxels(voxel_feats, grouping.list());
}

template <>
Implementation<voxel_ops::unpacked::gather_voxels> implementation() {
  return {
      .kernel = voxel_ops::gather_voxels_kernel,
      .autograd = differentiate<voxel_ops::unpacked::gather_voxels, voxel_ops::GatherDerivative>};
}

at::Tensor _reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                const at::Tensor& maxima, const Grouping& grouping) {
  return voxel_ops::unpacked::reduce_max_backward(grad, feats, maxima, grouping.list());
}

template <>
Implementation<voxel_ops::unpacked::reduce_max_backward> implementation() {
  return {.kernel = voxel_ops::max_backward_kernel, .autograd = voxel_ops::max_backward_autograd};
}

}  // namespace sceneops
