#pragma once

#include <c10/core/Stream.h>

#include <span>

#include "runner/latency.h"
#include "runner/model.h"

namespace sceneops::runner {

struct Call {
  c10::IValue returned;
  Milliseconds latency;
};

/// Calls the model once. The clock runs from when the inputs are on the device until the device has
/// finished. Throws an Error that lists the inputs.
Call timed_call(const Model& model, std::span<const Input> inputs, c10::Device device);

/// The same, but a bundled model refuses images outside its range on a GPU too, at the cost of a
/// wait. Later calls have the same inputs, and need not pay it.
Call first_call(const Model& model, std::span<const Input> inputs, c10::Device device);

/// As timed_call on `stream`, which must be the current one. It waits for no other.
Call timed_call(const Model& model, std::span<const Input> inputs, c10::Stream stream);

}  // namespace sceneops::runner
