// One check for each operator, on symbolic sizes, so that it serves CPU, CUDA and Meta alike.

#pragma once

#include <array>
#include <string_view>

#include "ops/chamfer/chamfer.h"

namespace sceneops::chamfer_ops {

// One side's arguments, and their names.
struct Clouds {
  const at::Tensor& points;
  std::string_view name;
  at::Tensor lengths;  // Undefined if every cloud is full.
  std::string_view lengths_name;
};

struct Arguments {
  std::string_view operator_name;
  std::array<Clouds, 2> sides;
  int64_t norm;
  c10::SymInt k;
};

void check_arguments(const Arguments& arguments);
// Waits once for the device, if there are lengths.
void check_length_values(const Arguments& arguments);
void check_knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                        const at::Tensor& idx, int64_t norm);

}  // namespace sceneops::chamfer_ops
