// The arguments of deform_conv2d and its backward operator, and their one check.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "ops/common/torch/checks.h"
#include "ops/deform_conv/sampling.h"

namespace sceneops::deform_conv_ops {

// Each pair is along the height and the width.
struct Arguments {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor offset;
  at::Tensor mask;  // Undefined unless it is used.
  std::array<c10::SymInt, 2> stride;
  std::array<c10::SymInt, 2> padding;
  std::array<c10::SymInt, 2> dilation;
  c10::SymInt groups;
  c10::SymInt offset_groups;
};

// Returns the output's shape.
inline c10::SymDimVector check_arguments(const ArgumentChecker& check, const Arguments& arguments) {
  constexpr int64_t kMaxSize = 1'000'000'000;
  const at::Tensor& input = arguments.input;
  const at::Tensor& weight = arguments.weight;
  const auto check_range = [&](std::string_view name, const c10::SymInt& value, int64_t least) {
    check.between(name, value, least, kMaxSize);
  };
  check.feature_map("input", input);
  check.require(weight.dim() == 4, "weight", weight.sym_sizes(),
                "have shape (O, C / groups, kH, kW)");
  check.same_dtype_and_device("weight", weight, "input", input);

  const c10::SymInt channels = input.sym_size(1);
  const c10::SymInt taps = weight.sym_size(2) * weight.sym_size(3);
  check_range("groups", arguments.groups, 1);
  check_range("offset_groups", arguments.offset_groups, 1);
  check_range("the number of filters", weight.sym_size(0), 0);
  check_range("the kernel's height times its width", taps, 1);
  check_range("the number of channels", channels, 0);
  check_range("the number of channels times the kernel's taps", channels * taps, 0);
  check.require(are_equal(weight.sym_size(1) * arguments.groups, channels), "weight",
                weight.sym_sizes(), "have C / groups = ", channels, " / ", arguments.groups,
                " channels");
  check.require(are_equal(weight.sym_size(0) % arguments.groups, 0), "groups", arguments.groups,
                "divide the number of filters, ", weight.sym_size(0));
  check.require(are_equal(channels % arguments.offset_groups, 0), "offset_groups",
                arguments.offset_groups, "divide the number of channels, ", channels);

  c10::SymDimVector shape{input.sym_size(0), weight.sym_size(0)};
  for (int axis = 0; axis < 2; ++axis) {
    check_range(axis == 0 ? "stride_h" : "stride_w", arguments.stride[axis], 1);
    check_range(axis == 0 ? "pad_h" : "pad_w", arguments.padding[axis], 0);
    check_range(axis == 0 ? "dilation_h" : "dilation_w", arguments.dilation[axis], 1);
    check_range(axis == 0 ? "the input's height" : "the input's width", input.sym_size(2 + axis),
                0);
    const c10::SymInt reach = arguments.dilation[axis] * (weight.sym_size(2 + axis) - 1) + 1;
    const c10::SymInt room = input.sym_size(2 + axis) + arguments.padding[axis] * 2 - reach;
    check.require(is_at_least(room, 0), "input", input.sym_sizes(), "be at least ", reach,
                  axis == 0 ? " pixels high" : " pixels wide",
                  " with its padding, like the dilated kernel");
    shape.push_back(room / arguments.stride[axis] + 1);
  }
  check.require(is_at_most(input.sym_size(2) * input.sym_size(3), kMaxPixels), "input",
                input.sym_sizes(), "have at most ", kMaxPixels, " pixels in an image");
  check.require(is_at_most(shape[2], kMaxPixels) && is_at_most(shape[2] * shape[3], kMaxPixels),
                "the output", c10::SymIntArrayRef(shape), "have at most ", kMaxPixels,
                " pixels in an image");

  const auto check_map = [&](std::string_view name, const at::Tensor& map, int64_t values_a_tap,
                             std::string_view form) {
    check.shape(name, map,
                {shape[0], arguments.offset_groups * taps * values_a_tap, shape[2], shape[3]},
                form);
    check.same_device(name, map, "input", input);
    check.require_dtype(map.scalar_type() == input.scalar_type() ||
                            (map.scalar_type() == at::kFloat && input.element_size() == 2),
                        name, map, "have the dtype of input, ",
                        ArgumentChecker::dtype_name(input.scalar_type()),
                        ", or float32 beside a half type");
  };
  check_map("offset", arguments.offset, 2, "(N, offset_groups * kH * kW * 2, oH, oW)");
  if (arguments.mask.defined()) {
    check_map("mask", arguments.mask, 1, "(N, offset_groups * kH * kW, oH, oW)");
  }
  return shape;
}

}  // namespace sceneops::deform_conv_ops
