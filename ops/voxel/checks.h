// The checks that several of the voxel operators share.

#pragma once

#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {

// Every axis but the last counts points.
inline void check_point_limit(const ArgumentChecker& check, std::string_view name,
                              const at::Tensor& tensor) {
  const c10::SymInt rows = tensor.sym_size(0) * (tensor.dim() == 3 ? tensor.sym_size(1) : 1);
  check.require(is_at_most(rows, kMaxPoints), name, tensor.sym_sizes(), "have at most ", kMaxPoints,
                " rows");
}

inline void check_integers(const ArgumentChecker& check, const at::Tensor& coors) {
  check.integers("coors", coors);
  check_point_limit(check, "coors", coors);
}

// A row for each of those of `other`.
inline void check_features(const ArgumentChecker& check, std::string_view name,
                           const at::Tensor& feats, std::string_view other_name,
                           const at::Tensor& other) {
  check.require(feats.dim() == 2 && are_equal(feats.sym_size(0), other.sym_size(0)), name,
                feats.sym_sizes(), "have shape (", other.sym_size(0), ", C), to match ",
                other_name);
  check.floating(name, feats);
  check.same_device(name, feats, other_name, other);
}

// `name` is the operator's.
inline Reduction reduction_named(std::string_view name, std::string_view reduce) {
  if (reduce == "sum") return Reduction::kSum;
  if (reduce == "mean") return Reduction::kMean;
  if (reduce != "max") {
    ArgumentChecker(name).require(false, "reduce", c10::str('"', reduce, '"'),
                                  R"(be "sum", "mean" or "max")");
  }
  return Reduction::kMax;
}

}  // namespace sceneops::voxel_ops
