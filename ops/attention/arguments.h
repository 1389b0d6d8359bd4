// From the operators' arguments to the kernels'.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/attention/kernels.h"
#include "ops/common/torch/checks.h"

namespace sceneops::attention_ops {

// Those of _deformable_attention. `shapes` and `starts` may be undefined.
struct Arguments {
  at::Tensor value;
  at::Tensor locations;
  at::Tensor weights;
  c10::SymIntArrayRef sizes;
  at::Tensor shapes;
  at::Tensor starts;
  at::IntArrayRef points;
  bool is_discrete;

  // All but what `shapes` and `starts` hold. Returns the result's shape.
  c10::SymDimVector check_shapes(const ArgumentChecker& check) const;
};

// Checks the levels, and holds the arguments as the kernels need them.
class Operands {
 public:
  // With `may_defer`, a check that would wait goes to `defer_or_assert` instead.
  Operands(const ArgumentChecker& check, const Arguments& given, bool may_defer);

  const Attention& params() const { return params_; }

  // After `attend`.
  void defer_check() const;

  // A tensor whose last axis is a head's channels, in the kernels' type, padding and alignment.
  at::Tensor padded(const at::Tensor& tensor) const;

  // Undoes that.
  at::Tensor unpadded(const at::Tensor& tensor) const;

  const at::Tensor& value() const { return value_; }
  const at::Tensor& locations() const { return locations_; }
  const at::Tensor& weights() const { return weights_; }

 private:
  void take_levels(const ArgumentChecker& check, const Arguments& given, bool may_defer);

  at::ScalarType given_type_;
  int64_t given_channels_;
  at::Tensor value_;
  at::Tensor locations_;
  at::Tensor weights_;
  at::Tensor shapes_;
  at::Tensor starts_;
  at::Tensor passed_;
  Attention params_{};
};

Reals reals_of(const at::Tensor& tensor);

}  // namespace sceneops::attention_ops
