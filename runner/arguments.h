#pragma once

#include <span>
#include <vector>

#include "serving/model.h"

namespace sceneops::runner {

/// What the user gave for one parameter: a single array, or any number in a list.
struct Input {
  std::vector<serving::NamedTensor> arrays;  ///< Each named after its file.
  bool is_list = false;
};

/// Converts `inputs` to the model's arguments, or throws Error if they do not fit. Tensors are
/// fresh copies on the model's device, so a method may modify its arguments.
std::vector<c10::IValue> bind_arguments(const serving::Model& model, std::span<const Input> inputs);

/// The same for a TorchScript method: converts `inputs`, in order, to the types of the parameters
/// in `schema`, and fills the remaining parameters with their defaults.
std::vector<c10::IValue> bind_arguments(const c10::FunctionSchema& schema,
                                        std::span<const Input> inputs, c10::Device device);

}  // namespace sceneops::runner
