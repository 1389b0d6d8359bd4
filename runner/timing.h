#pragma once

#include <c10/core/Stream.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runner/arguments.h"
#include "serving/model.h"

namespace sceneops::runner {

using Milliseconds = std::chrono::duration<double, std::milli>;

struct Call {
  c10::IValue returned;
  Milliseconds latency;
};

/// Calls the model once. The clock runs from when the inputs are on the device until the device has
/// finished. Given the current `stream`, it waits for no other. Throws an Error that lists the
/// inputs.
Call timed_call(const serving::Model& model, std::span<const Input> inputs,
                std::optional<c10::Stream> stream = std::nullopt);

/// As timed_call, but a bundled model also refuses images outside its range on a GPU, which costs a
/// wait. Later calls have the same inputs, so they skip it.
Call first_call(const serving::Model& model, std::span<const Input> inputs);

/// The median and spread of one or more timings, as text.
std::string summarize_latency(std::vector<Milliseconds> samples, bool with_p99 = false);

}  // namespace sceneops::runner
