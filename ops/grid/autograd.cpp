#include "ops/grid/autograd.h"

#include <torch/csrc/autograd/custom_function.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/pending_rows.h"

namespace sceneops::grid_ops::autograd {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Wanted = std::array<bool, 3>;

// The arguments that stay the same in every derivative.
struct Settings {
  int64_t grid_dim;
  std::string interpolation;
  double cell_size;
  std::vector<double> origin;

  void save(AutogradContext* ctx) const {
    ctx->saved_data["grid_dim"] = grid_dim;
    ctx->saved_data["interpolation"] = interpolation;
    ctx->saved_data["cell_size"] = cell_size;
    ctx->saved_data["origin"] = origin;
  }

  static Settings saved_in(AutogradContext* ctx) {
    auto& data = ctx->saved_data;
    return {data["grid_dim"].toInt(), data["interpolation"].toStringRef(),
            data["cell_size"].toDouble(), data["origin"].toDoubleVector()};
  }

  TensorTriple blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                     const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                     Wanted wanted, const std::optional<at::Tensor>& slopes = {}) const {
    return _grid_blend(field, x, blocks, grad, direction, slopes, grid_dim, interpolation,
                       cell_size, origin, wanted);
  }
};

struct InterpolateFunction : torch::autograd::Function<InterpolateFunction> {
  template <class Run>
  static variable_list forward(AutogradContext* ctx, const at::Tensor& embeddings,
                               const at::Tensor& x, const Settings& settings,
                               const hash_ops::State& map, const Run& run) {
    const auto [features, masks, blocks, slopes] = without_autograd(run);
    ctx->save_for_backward({x, blocks, slopes});
    hash_ops::PendingRows::save(ctx, map.guard, map.keys, embeddings);
    ctx->saved_data["version"] = version_of(embeddings);
    ctx->mark_non_differentiable({slopes});
    ctx->set_materialize_grads(false);
    settings.save(ctx);
    return {features, masks, blocks, slopes};
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    if (!grads[0].defined()) return variable_list(5);
    const variable_list saved = ctx->get_saved_variables();
    const hash_ops::PendingRows pending(ctx);
    // The slopes stand in for the cells' values, which only a second derivative reads.
    at::Tensor field = pending.rows();
    const bool has_changed =
        pending.have_moved() || version_of(field) != ctx->saved_data["version"].toInt();
    TORCH_CHECK(!has_changed || !at::GradMode::is_enabled(),
                "sceneops::grid_interpolate: create_graph needs the cells as the forward pass read "
                "them, but they have been changed or pruned");
    if (pending.have_moved())
      field = field.new_zeros_symint({pending.count(), field.size(1), field.size(2)});
    const auto [values, grad_embeddings, grad_x] = Settings::saved_in(ctx).blend(
        field, saved[0], saved[1], to_opmath(grads[0]), {},
        {false, ctx->needs_input_grad(0), ctx->needs_input_grad(1)}, saved[2]);
    return {pending.copy_back(grad_embeddings), grad_x, {}, {}, {}};
  }
};

// A Function cannot return an undefined tensor, so these pass on only the wanted results.

variable_list only_wanted(const TensorTriple& results) {
  variable_list all{std::get<0>(results), std::get<1>(results), std::get<2>(results)};
  std::erase_if(all, [](const at::Tensor& result) { return !result.defined(); });
  return all;
}

TensorTriple in_their_places(const variable_list& some, Wanted wanted) {
  size_t next = 0;
  const auto take = [&](int place) { return wanted[place] ? some[next++] : at::Tensor(); };
  return {take(0), take(1), take(2)};
}

at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a.add(b) : a.defined() ? a : b;
}

// The blend that makes a first derivative: it has no direction, and gives no values.
struct GradientFunction : torch::autograd::Function<GradientFunction> {
  template <class Run>
  static variable_list forward(AutogradContext* ctx, const at::Tensor& field, const at::Tensor& x,
                               const at::Tensor& grad, const at::Tensor& blocks,
                               const Settings& settings, const Run& run) {
    const TensorTriple results = without_autograd(run);
    ctx->save_for_backward({field, x, grad, blocks});
    ctx->saved_data["has_grad_field"] = std::get<1>(results).defined();
    ctx->saved_data["has_grad_x"] = std::get<2>(results).defined();
    ctx->set_materialize_grads(false);
    settings.save(ctx);
    return only_wanted(results);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    // The field may have grown since, and must not until its gradient is stored.
    const hash_ops::Guard guard(saved[0]);
    hash_ops::backward_begins(guard, saved[0]);
    const Settings settings = Settings::saved_in(ctx);
    const auto [none, on_grad_field, on_grad_x] =
        in_their_places(grads, {false, ctx->saved_data["has_grad_field"].toBool(),
                                ctx->saved_data["has_grad_x"].toBool()});
    const bool to_field = ctx->needs_input_grad(0);
    const bool to_x = ctx->needs_input_grad(1);
    const bool to_grad = ctx->needs_input_grad(2);
    TensorTriple by_x;
    TensorTriple by_field;
    if (on_grad_x.defined()) {
      by_x = settings.blend(saved[0], saved[1], saved[3], saved[2], on_grad_x,
                            {to_grad, to_field, to_x});
    }
    if (on_grad_field.defined()) {
      by_field =
          settings.blend(on_grad_field, saved[1], saved[3], saved[2], {}, {to_grad, false, to_x});
    }
    return {std::get<1>(by_x),
            sum_of(std::get<2>(by_x), std::get<2>(by_field)),
            sum_of(std::get<0>(by_x), std::get<0>(by_field)),
            {},
            {},
            {}};
  }
};

// Any other blend is part of a second derivative.
struct LastDerivativeFunction : torch::autograd::Function<LastDerivativeFunction> {
  template <class Run>
  static variable_list forward(AutogradContext* /*ctx*/, at::TensorList /*inputs*/,
                               const Run& run) {
    return only_wanted(without_autograd(run));
  }

  static variable_list backward(AutogradContext* /*ctx*/, const variable_list& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false, "sceneops::grid_interpolate: the third derivative is not implemented");
  }
};

}  // namespace

GridTrace interpolate(const at::Tensor& embeddings, const at::Tensor& x, const at::Tensor& slots,
                      const at::Tensor& keys, const at::Tensor& meta, int64_t grid_dim,
                      std::string_view interpolation, double cell_size, at::ArrayRef<double> origin,
                      bool mask_all_corners, std::array<bool, 2> keep) {
  const bool is_recorded = needs_derivative(embeddings, x);
  const std::array kept{keep[0] || is_recorded, keep[1] || needs_derivative(x)};
  const auto run = [&] {
    return _grid_interpolate(embeddings, x, slots, keys, meta, grid_dim, interpolation, cell_size,
                             origin, mask_all_corners, kept);
  };
  if (!is_recorded) return without_autograd(run);
  // Recording reads the shape of the embeddings.
  const hash_ops::State map(nullptr, keys, nullptr, nullptr, nullptr);
  const Settings settings{grid_dim, std::string(interpolation), cell_size, origin.vec()};
  const variable_list results = InterpolateFunction::apply(embeddings, x, settings, map, run);
  const auto as_asked = [&](int place) {
    const at::Tensor& result = results[2 + place];
    c10::SymDimVector none(result.sym_sizes());
    none[1] = 0;
    return keep[place] == kept[place] ? result : result.new_empty_symint(none);
  };
  return {results[0], results[1], as_asked(0), as_asked(1)};
}

TensorTriple blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                   const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                   const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                   std::string_view interpolation, double cell_size, at::ArrayRef<double> origin,
                   Wanted output_mask) {
  const auto run = [&] {
    return _grid_blend(field, x, blocks, grad, direction, slopes, grid_dim, interpolation,
                       cell_size, origin, output_mask);
  };
  const at::Tensor along = direction.value_or(x);
  if (!needs_derivative(field, x, grad, along) || output_mask == Wanted{}) {
    return without_autograd(run);
  }
  if (direction || output_mask[0]) {
    const variable_list inputs{field, x, grad, along};
    return in_their_places(LastDerivativeFunction::apply(at::TensorList(inputs), run), output_mask);
  }
  const Settings settings{grid_dim, std::string(interpolation), cell_size, origin.vec()};
  return in_their_places(GradientFunction::apply(field, x, grad, blocks, settings, run),
                         output_mask);
}

}  // namespace sceneops::grid_ops::autograd
