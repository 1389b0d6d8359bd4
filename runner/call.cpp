#include "runner/call.h"

#include <chrono>

#include "ops/image/image.h"
#include "runner/device.h"
#include "runner/error.h"
#include "runner/npy.h"

namespace sceneops::runner {
namespace {

// " (inputs: a.npy float32 (2, 3), b.npy int64 ())", or nothing if there are none.
std::string inputs_note(std::span<const Input> inputs) {
  std::vector<std::string> descriptions;
  for (const Input& input : inputs) {
    for (const auto& [name, array] : input.arrays) {
      descriptions.push_back(name + " " + describe_array(array));
    }
  }
  return descriptions.empty() ? "" : " (inputs: " + c10::Join(", ", descriptions) + ")";
}

template <typename Wait>
Call call_between_waits(const Model& model, std::span<const Input> inputs, const Wait& wait) {
  std::vector<c10::IValue> arguments = model.bind(inputs);
  try {
    wait();
    const auto start = std::chrono::steady_clock::now();
    c10::IValue returned = model.call(std::move(arguments));
    wait();
    return Call{std::move(returned), std::chrono::steady_clock::now() - start};
  } catch (const std::exception& error) {
    fail(model.name, " failed: ", describe(error), inputs_note(inputs));
  }
}

}  // namespace

Call timed_call(const Model& model, std::span<const Input> inputs, c10::Device device) {
  return call_between_waits(model, inputs, [&] { synchronize(device); });
}

Call first_call(const Model& model, std::span<const Input> inputs, c10::Device device) {
  const WaitForImageChecks wait;
  return timed_call(model, inputs, device);
}

Call timed_call(const Model& model, std::span<const Input> inputs, c10::Stream stream) {
  return call_between_waits(model, inputs, [&] { stream.synchronize(); });
}

}  // namespace sceneops::runner
