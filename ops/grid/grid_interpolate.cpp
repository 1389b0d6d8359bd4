// grid_interpolate, the operator beneath it that also returns what autograd keeps, and the backward
// operator _grid_blend. First and second derivatives are complete; a third raises.

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/checks.h"
#include "ops/grid/grid.h"
#include "ops/grid/kernels.h"
#include "ops/hash/training.h"

namespace sceneops {
namespace grid_ops {
namespace {

// Which of _grid_blend's results are wanted: values, grad_field and grad_x.
using OutputMask = std::array<bool, 3>;

Mode checked_mode(const ArgumentChecker& check, std::string_view interpolation) {
  if (interpolation == "nearest") return Mode::kNearest;
  if (interpolation == "linear") return Mode::kLinear;
  check.require(interpolation == "smooth_step", "interpolation", interpolation,
                "be nearest, linear or smooth_step");
  return Mode::kSmoothStep;
}

void check_field(const ArgumentChecker& check, std::string_view name, const at::Tensor& field,
                 const Geometry& geometry, const at::Tensor& x) {
  const int64_t cells = geometry.block_cells();
  check.require(field.dim() == 3 && field.sym_size(0) > 0 && are_equal(field.sym_size(1), cells),
                name, field.sym_sizes(), "have shape (capacity, ", cells, ", F)");
  check.floating(name, field);
  check.same_device(name, field, "x", x);
}

Field field_of(const at::Tensor& field) {
  return {field.const_data_ptr(), dtype_of(field), field.size(0), field.size(2)};
}

GridSamples interpolate_composite(const at::Tensor& embeddings, const at::Tensor& x,
                                  const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& meta, int64_t grid_dim,
                                  std::string_view interpolation, double cell_size,
                                  at::ArrayRef<double> origin, bool mask_all_corners,
                                  const std::optional<at::Tensor>& geometry) {
  if (geometry) check_stored_geometry(*geometry, cell_size, origin);
  const at::Tensor positions = checked_positions(ArgumentChecker("grid_interpolate"), "x", x);
  // Autograd asks for what it needs to keep.
  const auto [features, masks, blocks, slopes] = _grid_interpolate(
      embeddings, interpolation == "nearest" ? positions.detach() : positions, slots, keys, meta,
      grid_dim, interpolation, cell_size, origin, mask_all_corners, /*keep=*/{});
  return {features, masks};
}

GridTrace interpolate_kernel(const at::Tensor& embeddings, const at::Tensor& x,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& meta, int64_t grid_dim,
                             std::string_view interpolation, double cell_size,
                             at::ArrayRef<double> origin, bool mask_all_corners,
                             std::array<bool, 2> keep) {
  const auto [keep_blocks, keep_slopes] = keep;
  const Geometry geometry{grid_dim, cell_size, origin};
  const ArgumentChecker check("grid_interpolate");
  const hash_ops::State map{&slots, keys, nullptr, nullptr, &meta};
  const Mode mode = checked_mode(check, interpolation);
  const at::Tensor positions = checked_positions(check, "x", x).contiguous();
  check_geometry(check, geometry);
  check_map(check, map);
  check.same_device("x", x, "keys", keys);
  check_field(check, "embeddings", embeddings, geometry, x);
  check.require(are_equal(embeddings.sym_size(0), keys.sym_size(0)), "embeddings",
                embeddings.sym_sizes(), "have a block for each of the map's ", keys.sym_size(0),
                " indices");
  map.guard.register_parameter(embeddings);

  const c10::SymInt count = x.sym_size(0);
  const c10::SymInt channels = embeddings.sym_size(2);
  const at::Tensor features = allocate({count, channels}, kernel_type(embeddings), x);
  const at::Tensor masks = allocate({count}, at::kBool, x);
  const at::Tensor blocks = allocate({count, keep_blocks ? corners_of(mode) : 0}, at::kInt, x);
  const at::Tensor slopes =
      allocate({count, keep_slopes ? kAxes : 0, channels}, opmath_type(embeddings), x);
  if (x.is_meta()) return {features, masks, blocks, slopes};

  const at::Tensor field = embeddings.contiguous();
  const InterpolateParams params{points_of(positions, geometry),
                                 field_of(field),
                                 mode,
                                 map.table(check),
                                 mask_all_corners,
                                 address<void>(features),
                                 address<bool>(masks),
                                 keep_blocks ? address<int>(blocks) : nullptr,
                                 keep_slopes ? address<void>(slopes) : nullptr};
  if (x.size(0) > 0) on_device(x.device(), [&](auto device) { interpolate(device, params); });
  return {x.is_cpu() ? features.to(embeddings.scalar_type()) : features, masks, blocks, slopes};
}

// Each corner's term goes to a row of its own, and index_add_ sums those in a fixed order.
void blend_deterministically(BlendParams params, const at::Tensor& grad_field) {
  const int64_t count = params.points.count * corners_of(params.mode);
  const at::Tensor terms = at::zeros({count, params.field.channels}, grad_field.options());
  const at::Tensor rows = allocate({count}, at::kLong, grad_field);
  params.grad_field = address<void>(terms);
  params.scatter_rows = address<int64_t>(rows);
  on_gpu(grad_field.device(), [&](auto gpu) { blend(gpu, params); });
  grad_field.flatten(0, 1).index_add_(0, rows, terms);
}

TensorTriple blend_kernel(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                          const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                          const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                          std::string_view interpolation, double cell_size,
                          at::ArrayRef<double> origin, OutputMask output_mask) {
  const Geometry geometry{grid_dim, cell_size, origin};
  const ArgumentChecker check("_grid_blend");
  const Mode mode = checked_mode(check, interpolation);
  const at::Tensor positions = checked_positions(check, "x", x).contiguous();
  check_geometry(check, geometry);
  check_field(check, "field", field, geometry, x);
  const bool uses_slopes = slopes && !direction && !output_mask[0] && output_mask[2];
  const at::Tensor along = direction ? direction->contiguous() : at::Tensor();
  const at::Tensor used_slopes = uses_slopes ? slopes->contiguous() : at::Tensor();
  const auto check_rows = [&](std::string_view name, const at::Tensor& tensor,
                              c10::SymIntArrayRef row, at::ScalarType dtype) {
    if (!tensor.defined()) return;
    check.rows(name, tensor, x.sym_size(0), row);
    check.dtype(name, tensor, dtype);
    check.same_device(name, tensor, "x", x);
  };
  check_rows("blocks", blocks, {corners_of(mode)}, at::kInt);
  check_rows("grad", grad, {field.sym_size(2)}, opmath_type(field));
  check_rows("direction", along, {kAxes}, opmath_type(field));
  check_rows("slopes", used_slopes, {kAxes, field.sym_size(2)}, opmath_type(field));

  const auto result = [&](int index, const at::Tensor& like) {
    return output_mask[index] ? allocate(like.sym_sizes(), opmath_type(field), x) : at::Tensor();
  };
  const at::Tensor values = result(0, grad);
  const at::Tensor grad_field = result(1, field);
  const at::Tensor grad_x = result(2, x);
  if (x.is_meta()) return {values, grad_field, grad_x};
  if (grad_field.defined()) grad_field.zero_();
  if (x.size(0) == 0) return {values, grad_field, grad_x};

  const at::Tensor inputs[] = {field.contiguous(), blocks.contiguous(), grad.contiguous()};
  const BlendParams params{
      points_of(positions, geometry), field_of(inputs[0]),      mode,
      address<int>(inputs[1]),        address<void>(inputs[2]), address<void>(along),
      address<void>(used_slopes),     address<void>(values),    address<void>(grad_field),
      address<void>(grad_x)};
  if (x.is_cuda() && grad_field.defined() && at::globalContext().deterministicAlgorithms()) {
    blend_deterministically(params, grad_field);
  } else {
    on_device(x.device(), [&](auto device) { blend(device, params); });
  }
  return {values, grad_field, grad_x};
}

// The derivatives are torch::autograd::Functions, not differentiate<>: recording changes the
// forward call's arguments and holds the map's lock, and _grid_blend has undefined results.

// The arguments that are the same in every derivative.
struct Options {
  int64_t grid_dim;
  std::string interpolation;
  double cell_size;
  std::vector<double> origin;

  void save(Context* ctx) const {
    ctx->saved_data["grid_dim"] = grid_dim;
    ctx->saved_data["interpolation"] = interpolation;
    ctx->saved_data["cell_size"] = cell_size;
    ctx->saved_data["origin"] = origin;
  }

  static Options saved_in(Context* ctx) {
    auto& data = ctx->saved_data;
    return {data["grid_dim"].toInt(), data["interpolation"].toStringRef(),
            data["cell_size"].toDouble(), data["origin"].toDoubleVector()};
  }

  TensorTriple blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                     const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                     OutputMask output_mask, const std::optional<at::Tensor>& slopes = {}) const {
    return _grid_blend(field, x, blocks, grad, direction, slopes, grid_dim, interpolation,
                       cell_size, origin, output_mask);
  }
};

struct FirstDerivative : torch::autograd::Function<FirstDerivative> {
  static Gradients forward(Context* ctx, const at::Tensor& embeddings, const at::Tensor& x,
                           const Options& options, const hash_ops::State& map, const auto& run) {
    const auto [features, masks, blocks, slopes] = without_autograd(run);
    ctx->save_for_backward({x, blocks, slopes});
    hash_ops::PendingRows::save(ctx, map.guard, map.keys, embeddings);
    ctx->saved_data["version"] = version_of(embeddings);
    ctx->mark_non_differentiable({slopes});
    ctx->set_materialize_grads(false);
    options.save(ctx);
    return {features, masks, blocks, slopes};
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    if (!grads[0].defined()) return Gradients(5);
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const hash_ops::PendingRows pending(ctx);
    // The saved slopes replace the cells' values here, so only a second derivative reads those.
    at::Tensor field = pending.rows();
    const bool has_changed =
        pending.have_moved() || version_of(field) != ctx->saved_data["version"].toInt();
    TORCH_CHECK(!has_changed || !at::GradMode::is_enabled(),
                "sceneops::grid_interpolate: create_graph needs the cells as the forward pass read "
                "them, but they have been changed or pruned");
    if (pending.have_moved()) {
      field = field.new_zeros_symint({pending.count(), field.size(1), field.size(2)});
    }
    const auto [values, grad_embeddings, grad_x] = Options::saved_in(ctx).blend(
        field, saved[0], saved[1], to_opmath(grads[0]), {},
        {false, ctx->needs_input_grad(0), ctx->needs_input_grad(1)}, saved[2]);
    return {pending.remap_gradient(grad_embeddings), grad_x, {}, {}, {}};
  }
};

GridTrace interpolate_autograd(const at::Tensor& embeddings, const at::Tensor& x,
                               const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& meta, int64_t grid_dim,
                               std::string_view interpolation, double cell_size,
                               at::ArrayRef<double> origin, bool mask_all_corners,
                               std::array<bool, 2> keep) {
  const bool is_recorded = needs_derivative(embeddings, x);
  const std::array kept{keep[0] || is_recorded, keep[1] || needs_derivative(x)};
  const auto run = [&] {
    return _grid_interpolate(embeddings, x, slots, keys, meta, grid_dim, interpolation, cell_size,
                             origin, mask_all_corners, kept);
  };
  if (!is_recorded) return without_autograd(run);
  // Recording reads the shape of the embeddings, which needs the map's lock.
  const hash_ops::State map(nullptr, keys, nullptr, nullptr, nullptr);
  const Options options{grid_dim, std::string(interpolation), cell_size, origin.vec()};
  const std::vector<at::Tensor> results = FirstDerivative::apply(embeddings, x, options, map, run);
  // The caller gets an empty tensor for what only autograd asked for.
  const auto as_asked = [&](int index) {
    const at::Tensor& result = results[2 + index];
    c10::SymDimVector none(result.sym_sizes());
    none[1] = 0;
    return keep[index] == kept[index] ? result : result.new_empty_symint(none);
  };
  return {results[0], results[1], as_asked(0), as_asked(1)};
}

// A Function cannot return an undefined tensor, so these two drop such results and put them back.
Gradients drop_undefined(const TensorTriple& results) {
  Gradients all{std::get<0>(results), std::get<1>(results), std::get<2>(results)};
  std::erase_if(all, [](const at::Tensor& result) { return !result.defined(); });
  return all;
}

TensorTriple restore_undefined(const Gradients& defined, OutputMask output_mask) {
  size_t next = 0;
  const auto take = [&](int index) { return output_mask[index] ? defined[next++] : at::Tensor(); };
  return {take(0), take(1), take(2)};
}

at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a.add(b) : a.defined() ? a : b;
}

// Records the blend that makes a first derivative: it has no direction, and returns no values.
struct SecondDerivative : torch::autograd::Function<SecondDerivative> {
  static Gradients forward(Context* ctx, const at::Tensor& field, const at::Tensor& x,
                           const at::Tensor& grad, const at::Tensor& blocks, const Options& options,
                           const auto& run) {
    const TensorTriple results = without_autograd(run);
    ctx->save_for_backward({field, x, grad, blocks});
    ctx->saved_data["has_grad_field"] = std::get<1>(results).defined();
    ctx->saved_data["has_grad_x"] = std::get<2>(results).defined();
    ctx->set_materialize_grads(false);
    options.save(ctx);
    return drop_undefined(results);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    // The field may have grown since the forward pass, and must not until its gradient is stored.
    const hash_ops::Guard guard(saved[0]);
    hash_ops::backward_begins(guard, saved[0]);
    const Options options = Options::saved_in(ctx);
    const auto [none, grad_grad_field, grad_grad_x] =
        restore_undefined(grads, {false, ctx->saved_data["has_grad_field"].toBool(),
                                  ctx->saved_data["has_grad_x"].toBool()});
    const bool to_field = ctx->needs_input_grad(0);
    const bool to_x = ctx->needs_input_grad(1);
    const bool to_grad = ctx->needs_input_grad(2);
    TensorTriple by_x;
    TensorTriple by_field;
    if (grad_grad_x.defined()) {
      by_x = options.blend(saved[0], saved[1], saved[3], saved[2], grad_grad_x,
                           {to_grad, to_field, to_x});
    }
    if (grad_grad_field.defined()) {
      by_field =
          options.blend(grad_grad_field, saved[1], saved[3], saved[2], {}, {to_grad, false, to_x});
    }
    const at::Tensor grad_x = sum_of(std::get<2>(by_x), std::get<2>(by_field));
    const at::Tensor grad_grad = sum_of(std::get<0>(by_x), std::get<0>(by_field));
    return {std::get<1>(by_x), grad_x, grad_grad, {}, {}, {}};
  }
};

// Records any other blend, which is part of a second derivative.
struct ThirdDerivative : torch::autograd::Function<ThirdDerivative> {
  static Gradients forward(Context* /*ctx*/, at::TensorList /*inputs*/, const auto& run) {
    return drop_undefined(without_autograd(run));
  }

  static Gradients backward(Context* /*ctx*/, const Gradients& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false, "sceneops::grid_interpolate: the third derivative is not implemented");
  }
};

TensorTriple blend_autograd(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                            const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                            const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                            std::string_view interpolation, double cell_size,
                            at::ArrayRef<double> origin, OutputMask output_mask) {
  const auto run = [&] {
    return _grid_blend(field, x, blocks, grad, direction, slopes, grid_dim, interpolation,
                       cell_size, origin, output_mask);
  };
  const at::Tensor along = direction.value_or(x);
  if (!needs_derivative(field, x, grad, along) || output_mask == OutputMask{}) {
    return without_autograd(run);
  }
  if (direction || output_mask[0]) {
    const std::vector<at::Tensor> inputs{field, x, grad, along};
    return restore_undefined(ThirdDerivative::apply(at::TensorList(inputs), run), output_mask);
  }
  const Options options{grid_dim, std::string(interpolation), cell_size, origin.vec()};
  return restore_undefined(SecondDerivative::apply(field, x, grad, blocks, options, run),
                           output_mask);
}

}  // namespace
}  // namespace grid_ops

GridSamples grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& meta, int64_t grid_dim,
                             std::string_view interpolation, double cell_size,
                             at::ArrayRef<double> origin, bool mask_all_corners,
                             const std::optional<at::Tensor>& geometry) {
  return call<grid_interpolate>(embeddings, x, slots, keys, meta, grid_dim, interpolation,
                                cell_size, origin, mask_all_corners, geometry);
}

template <>
Implementation<grid_interpolate> implementation() {
  return {.composite_implicit = grid_ops::interpolate_composite};
}

GridTrace _grid_interpolate(const at::Tensor& embeddings, const at::Tensor& x,
                            const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                            int64_t grid_dim, std::string_view interpolation, double cell_size,
                            at::ArrayRef<double> origin, bool mask_all_corners,
                            std::array<bool, 2> keep) {
  return call<_grid_interpolate>(embeddings, x, slots, keys, meta, grid_dim, interpolation,
                                 cell_size, origin, mask_all_corners, keep);
}

template <>
Implementation<_grid_interpolate> implementation() {
  return {.kernel = grid_ops::interpolate_kernel, .autograd = grid_ops::interpolate_autograd};
}

TensorTriple _grid_blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                         const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                         const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                         std::string_view interpolation, double cell_size,
                         at::ArrayRef<double> origin, std::array<bool, 3> output_mask) {
  return call<_grid_blend>(field, x, blocks, grad, direction, slopes, grid_dim, interpolation,
                           cell_size, origin, output_mask);
}

template <>
Implementation<_grid_blend> implementation() {
  return {.kernel = grid_ops::blend_kernel, .autograd = grid_ops::blend_autograd};
}

}  // namespace sceneops
