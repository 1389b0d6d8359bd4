#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <span>
#include <string>
#include <vector>

namespace sceneops::runner {

/// An array from the command line, with the file name that errors call it by.
struct NamedArray {
  std::string name;
  at::Tensor array;
};

/// What the user gave for one parameter: a single array, or any number in a list.
struct Input {
  std::vector<NamedArray> arrays;
  bool is_list = false;
};

/// Converts `inputs`, in order, to the types of the parameters in `schema` (which has no `self`),
/// and fills the remaining parameters with their defaults. Throws Error if they do not fit.
///
/// Tensors are fresh copies on `device`, so a method may modify its arguments.
std::vector<c10::IValue> bind_arguments(const c10::FunctionSchema& schema,
                                        std::span<const Input> inputs, c10::Device device);

}  // namespace sceneops::runner
