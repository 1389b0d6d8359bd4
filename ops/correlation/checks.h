// What this family's host files share: checks, and the allocation of their gradients.

#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "ops/common/torch/checks.h"
#include "ops/correlation/correlation.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

inline void check_features(const ArgumentChecker& check, std::string_view name,
                           const at::Tensor& tensor) {
  check.feature_map(name, tensor);
  for (const c10::SymInt& size : tensor.sym_sizes()) {
    check.require(is_at_most(size, kMaxExtent), name, tensor.sym_sizes(), "have sizes of at most ",
                  kMaxExtent);
  }
}

inline void check_input_pair(const ArgumentChecker& check, const at::Tensor& input1,
                             const at::Tensor& input2) {
  check_features(check, "input1", input1);
  check.shape("input2", input2, input1.sym_sizes(), "input1");
  check.same_dtype_and_device("input2", input2, "input1", input1);
}

inline void check_like_output(const ArgumentChecker& check, std::string_view name,
                              const at::Tensor& tensor, c10::SymIntArrayRef output_shape,
                              const at::Tensor& input) {
  check.shape(name, tensor, output_shape, "the forward result");
  check.same_dtype_and_device(name, tensor, "the forward result", input);
}

inline bool is_plainly_channels_last(const at::Tensor& tensor) {
  c10::SymInt stride = 1;
  for (const int64_t axis : {1, 3, 2, 0}) {
    if (!TORCH_STATICALLY_KNOWN_TRUE(tensor.sym_stride(axis).sym_eq(stride))) return false;
    stride *= tensor.sym_size(axis);
  }
  return TORCH_STATICALLY_KNOWN_TRUE(tensor.sym_size(1).sym_gt(1));
}

inline at::MemoryFormat format_of(const at::Tensor& tensor) {
  // torch's rule would hold an exported program to batches of one, or of more than one.
  if (is_plainly_channels_last(tensor)) return at::MemoryFormat::ChannelsLast;
  if (std::ranges::all_of(tensor.sym_sizes(), &c10::SymInt::has_hint))
    return tensor.suggest_memory_format();
  // torch's rule compares sizes, which it cannot do with those that depend on data.
  const bool is_channels_last = TORCH_GUARD_OR_FALSE(tensor.sym_stride(1).sym_eq(1)) &&
                                TORCH_GUARD_OR_FALSE(tensor.sym_stride(3).sym_gt(1));
  return is_channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

inline at::Tensor empty_in_format_of(const at::Tensor& tensor) {
  return at::empty_symint(tensor.sym_sizes(), tensor.options(), format_of(tensor));
}

// The gradients of an operator's two inputs. One that was not asked for is undefined.
using InputGradients = std::array<at::Tensor, 2>;

// A backward operator's results. Calls compute(gradients) unless there is nothing to compute.
GradientPair make_gradients(const at::Tensor& first, const at::Tensor& second, GradientMask mask,
                            const auto& compute) {
  const InputGradients gradients{mask[0] ? empty_in_format_of(first) : at::Tensor(),
                                 mask[1] ? empty_in_format_of(second) : at::Tensor()};
  if (!first.is_meta() && (mask[0] || mask[1])) {
    if (first.numel() > 0) {
      compute(gradients);
    } else if (mask[1]) {
      gradients[1].zero_();  // With no channels, warp's flow still has pixels.
    }
  }
  return {mask[0] ? gradients[0] : first.new_empty({0}),
          mask[1] ? gradients[1] : second.new_empty({0})};
}

// The other way: for autograd, a gradient that was not asked for is undefined again.
inline std::vector<at::Tensor> wanted_of(const GradientPair& pair, GradientMask mask) {
  return {mask[0] ? std::get<0>(pair) : at::Tensor(), mask[1] ? std::get<1>(pair) : at::Tensor()};
}

}  // namespace sceneops::correlation_ops
