// The operators on one device: check, settle the empty cases, pack the inputs, run the kernels.
// On Meta they stop once the results have their shapes.

#pragma once

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/chamfer/checks.h"
#include "ops/chamfer/composed.h"
#include "ops/chamfer/kernels.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::chamfer_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                               const std::optional<at::Tensor>& x_lengths,
                               const std::optional<at::Tensor>& y_lengths, int64_t norm) {
    const Arguments arguments{"chamfer",
                              {{{x, "x", x_lengths.value_or(at::Tensor()), "x_lengths"},
                                {y, "y", y_lengths.value_or(at::Tensor()), "y_lengths"}}},
                              norm,
                              1};
    check_arguments(arguments);
    const Found from_x = allocate_found(x.sym_sizes().slice(0, 2), x);
    const Found from_y = allocate_found(y.sym_sizes().slice(0, 2), y);
    if constexpr (kComputes) search(arguments, from_x, from_y);
    return {from_x.distances, from_y.distances, from_x.indices, from_y.indices};
  }

  static TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
                        const std::optional<at::Tensor>& query_lengths,
                        const std::optional<at::Tensor>& point_lengths, int64_t norm) {
    const Arguments arguments{
        "knn",
        {{{query, "query", query_lengths.value_or(at::Tensor()), "query_lengths"},
          {points, "points", point_lengths.value_or(at::Tensor()), "point_lengths"}}},
        norm,
        k};
    check_arguments(arguments);
    const Found found = allocate_found({query.sym_size(0), query.sym_size(1), k}, query);
    if constexpr (kComputes) search(arguments, found, {});
    return {found.distances, found.indices};
  }

  static TensorPair knn_backward(const at::Tensor& grad, const at::Tensor& query,
                                 const at::Tensor& points, const at::Tensor& idx, int64_t norm) {
    check_knn_backward(grad, query, points, idx, norm);
    // Older GPUs have no atomic addition for float64.
    if (kDevice == c10::DeviceType::CUDA &&
        (grad.scalar_type() == at::kDouble || at::globalContext().deterministicAlgorithms())) {
      return composed_gradients(grad, query, points, idx, norm);
    }
    at::Tensor grad_query = at::empty_symint(query.sym_sizes(), grad.options());
    at::Tensor grad_points = at::empty_symint(points.sym_sizes(), grad.options());
    if constexpr (kComputes) {
      grad_points.zero_();
      if (grad_query.numel() == 0) return {grad_query, grad_points};
      const Packed queries(query, {});
      const Packed targets(points, {});
      const Found found{grad.contiguous(), idx.contiguous()};
      Device::gradients(grad.device(),
                        {problem_of(queries, found, targets, {}, norm, idx.size(2)),
                         grad_query.mutable_data_ptr(), grad_points.mutable_data_ptr()});
    }
    return {grad_query, grad_points};
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  // Undefined for a side that asks for no neighbours.
  struct Found {
    at::Tensor distances;
    at::Tensor indices;
  };

  // The tensors behind a Side.
  struct Packed {
    Packed(const at::Tensor& given_points, const at::Tensor& given_lengths)
        : points(contiguous_opmath(given_points)) {
      if (given_lengths.defined()) lengths = contiguous_as(given_lengths, at::kLong);
    }

    Side side(const Found& found) const {
      return {points.const_data_ptr(), address<int64_t>(lengths), static_cast<int>(points.size(1)),
              address<void>(found.distances), address<int64_t>(found.indices)};
    }

    at::Tensor points;
    at::Tensor lengths;
  };

  static Found allocate_found(c10::SymIntArrayRef sizes, const at::Tensor& points) {
    return {allocate(sizes, opmath_type(points), points), allocate(sizes, at::kLong, points)};
  }

  static Problem problem_of(const Packed& queries, const Found& of_queries, const Packed& targets,
                            const Found& of_targets, int64_t norm, int64_t k) {
    const at::Tensor& points = queries.points;
    return {queries.side(of_queries),
            targets.side(of_targets),
            static_cast<int>(points.size(0)),
            points.size(2),
            static_cast<int>(points.element_size()),
            static_cast<int>(norm),
            k};
  }

  static void search(const Arguments& arguments, const Found& of_queries, const Found& of_targets) {
    const auto& [queries, targets] = arguments.sides;
    const c10::Device device = queries.points.device();
    const bool is_ragged = queries.lengths.defined() || targets.lengths.defined();
    if (is_ragged && may_synchronize(device)) check_length_values(arguments);
    const int64_t k = arguments.k.expect_int();
    const bool is_empty = of_queries.indices.numel() == 0 || targets.points.numel() == 0;
    if (is_ragged || is_empty || k > targets.points.size(1)) {
      for (const Found& found : {of_queries, of_targets}) {
        if (!found.indices.defined()) continue;
        found.distances.fill_(-0.0);
        found.indices.fill_(-1);
      }
    }
    if (is_empty) return;
    Device::search(device,
                   problem_of({queries.points, queries.lengths}, of_queries,
                              {targets.points, targets.lengths}, of_targets, arguments.norm, k));
  }
};

}  // namespace sceneops::chamfer_ops
