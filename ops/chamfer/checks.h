// The arguments that chamfer, knn and _knn_backward share, and their checks.

#pragma once

#include <ATen/ops/cat.h>

#include <array>
#include <optional>
#include <string_view>

#include "ops/chamfer/kernels.h"
#include "ops/common/torch/checks.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::chamfer_ops {

using Lengths = std::optional<at::Tensor>;

// One side's arguments, and their names.
struct CloudArguments {
  const at::Tensor& points;
  std::string_view name;
  at::Tensor lengths;  // Undefined if every cloud is full.
  std::string_view lengths_name;
};

struct Arguments {
  std::string_view operator_name;
  std::array<CloudArguments, 2> sides;
  int64_t norm;
  c10::SymInt k;
};

inline void check_lengths(const ArgumentChecker& check, const CloudArguments& side) {
  const at::Tensor& lengths = side.lengths;
  check.require(lengths.dim() == 1 && are_equal(lengths.sym_size(0), side.points.sym_size(0)),
                side.lengths_name, lengths.sym_sizes(), "have one value for each cloud, shape [",
                side.points.sym_size(0), "]");
  check.integers(side.lengths_name, lengths);
  check.same_device(side.lengths_name, lengths, side.name, side.points);
}

inline void check_arguments(const Arguments& arguments) {
  const ArgumentChecker check(arguments.operator_name);
  const auto& [first, second] = arguments.sides;
  const at::Tensor& x = first.points;
  const at::Tensor& y = second.points;
  check.require(x.dim() == 3 && is_at_least(x.sym_size(2), 1), first.name, x.sym_sizes(),
                "have shape (B, N, D), with D at least 1");
  check.floating(first.name, x);
  check.require(y.dim() == 3 && are_equal(y.sym_size(0), x.sym_size(0)) &&
                    are_equal(y.sym_size(2), x.sym_size(2)),
                second.name, y.sym_sizes(), "have shape (", x.sym_size(0), ", M, ", x.sym_size(2),
                "), with the batch and dimension of ", first.name);
  check.same_dtype_and_device(second.name, y, first.name, x);
  // Each side first, or their sum may overflow.
  const c10::SymInt in_x = x.sym_size(0) * x.sym_size(1);
  const c10::SymInt in_y = y.sym_size(0) * y.sym_size(1);
  check.require(is_at_most(in_x, kMaxPoints) && is_at_most(in_y, kMaxPoints) &&
                    is_at_most(in_x + in_y, kMaxPoints),
                second.name, y.sym_sizes(), "have, together with ", first.name, ", at most ",
                kMaxPoints, " points");
  for (const CloudArguments& side : arguments.sides) {
    if (side.lengths.defined()) check_lengths(check, side);
  }
  check.require(arguments.norm == 1 || arguments.norm == 2, "norm", arguments.norm, "be 1 or 2");
  const c10::SymInt& k = arguments.k;
  check.require(is_at_least(k, 0), "k", k, "not be negative");
  check.require(is_at_most(k, kMaxPoints), "k", k, "be at most ", kMaxPoints);
  const auto neighbour_bytes =
      static_cast<int64_t>(c10::elementSize(opmath_type(x)) + sizeof(int64_t));
  check.result_fits("k", k, {in_x, k}, neighbour_bytes, x.device());
}

// Waits once for the device, if there are lengths.
inline void check_length_values(const Arguments& arguments) {
  const auto& [first, second] = arguments.sides;
  const at::Tensor all = !first.lengths.defined()    ? second.lengths
                         : !second.lengths.defined() ? first.lengths
                                                     : at::cat({first.lengths, second.lengths});
  if (!all.defined()) return;
  const at::Tensor on_host = all.cpu().to(at::kLong).contiguous();
  const auto* length = on_host.const_data_ptr<int64_t>();
  const ArgumentChecker check(arguments.operator_name);
  for (const CloudArguments& side : arguments.sides) {
    if (!side.lengths.defined()) continue;
    const int64_t size = side.points.size(1);
    for (const int64_t* const end = length + side.lengths.numel(); length < end; ++length) {
      check.require(*length >= 0 && *length <= size, side.lengths_name, *length,
                    "lie between 0 and the points in each cloud of ", side.name, ", ", size);
    }
  }
}

}  // namespace sceneops::chamfer_ops
