// The arguments that the neighbour searches share, and their checks.

#pragma once

#include <array>
#include <string_view>

#include "ops/chamfer/kernels.h"
#include "ops/common/torch/clouds.h"

namespace sceneops::chamfer_ops {

struct Arguments {
  std::string_view operator_name;
  std::array<CloudArguments, 2> sides;
  int64_t norm;
  c10::SymInt k;
};

// For so many queries, whose distances have this type.
inline void check_options(const ArgumentChecker& check, int64_t norm, const c10::SymInt& k,
                          const c10::SymInt& queries, at::ScalarType type, c10::Device device) {
  check.require(norm == 1 || norm == 2, "norm", norm, "be 1 or 2");
  check.require(is_at_least(k, 0), "k", k, "not be negative");
  check.require(is_at_most(k, kMaxPoints), "k", k, "be at most ", kMaxPoints);
  const auto neighbour_bytes = static_cast<int64_t>(c10::elementSize(type) + sizeof(int64_t));
  check.result_fits("k", k, {queries, k}, neighbour_bytes, device);
}

inline void check_arguments(const Arguments& arguments) {
  const ArgumentChecker check(arguments.operator_name);
  const auto& [first, second] = arguments.sides;
  const at::Tensor& x = first.points;
  const at::Tensor& y = second.points;
  check_clouds(check, first, kMaxPoints);
  check.require(y.dim() == 3 && are_equal(y.sym_size(0), x.sym_size(0)) &&
                    are_equal(y.sym_size(2), x.sym_size(2)),
                second.name, y.sym_sizes(), "have shape (", x.sym_size(0), ", M, ", x.sym_size(2),
                "), with the batch and dimension of ", first.name);
  check.same_dtype_and_device(second.name, y, first.name, x);
  const c10::SymInt in_x = x.sym_size(0) * x.sym_size(1);
  const c10::SymInt in_y = y.sym_size(0) * y.sym_size(1);
  // Each side first, or their sum may overflow.
  check.require(is_at_most(in_y, kMaxPoints) && is_at_most(in_x + in_y, kMaxPoints), second.name,
                y.sym_sizes(), "have, together with ", first.name, ", at most ", kMaxPoints,
                " points");
  check_lengths(check, second);
  check_options(check, arguments.norm, arguments.k, in_x, opmath_type(x), x.device());
}

// The radii are squared in the type of the distances.
inline Ball check_ball(std::string_view operator_name, double radius, double min_radius,
                       at::ScalarType type) {
  const ArgumentChecker check(operator_name);
  check.require(radius >= 0, "radius", radius, "not be negative");
  check.require(min_radius >= 0 && min_radius <= radius, "min_radius", min_radius,
                "lie between 0 and radius, ", radius);
  return dispatch_float(static_cast<int>(c10::elementSize(type)), [&]<class T>(T) {
    const auto key = [](double length) {
      return key_of(static_cast<T>(length) * static_cast<T>(length));
    };
    return Ball{key(min_radius), key(radius)};
  });
}

}  // namespace sceneops::chamfer_ops
