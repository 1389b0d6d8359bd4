#include "runner/timing.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "ops/image/image.h"
#include "serving/device.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

// " (inputs: a.npy float32 (2, 3), b.npy int64 ())", or nothing if there are none.
std::string inputs_note(std::span<const Input> inputs) {
  std::vector<std::string> descriptions;
  for (const Input& input : inputs) {
    for (const auto& [name, array] : input.arrays) {
      descriptions.push_back(name + " " + serving::describe_tensor(array));
    }
  }
  return descriptions.empty() ? "" : " (inputs: " + c10::Join(", ", descriptions) + ")";
}

// Interpolates between neighbours, as numpy.quantile does.
double quantile(const std::vector<Milliseconds>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below].count(), sorted[above].count(), position - std::floor(position));
}

}  // namespace

Call timed_call(const serving::Model& model, std::span<const Input> inputs,
                std::optional<c10::Stream> stream) {
  const auto wait = [&] {
    stream ? stream->synchronize() : serving::synchronize(model.options().device);
  };
  std::vector<c10::IValue> arguments = bind_arguments(model, inputs);
  try {
    wait();
    const auto start = std::chrono::steady_clock::now();
    c10::IValue returned = model.call(std::move(arguments));
    wait();
    return Call{std::move(returned), std::chrono::steady_clock::now() - start};
  } catch (const std::exception& error) {
    serving::fail(model.options().method, " failed: ", serving::describe(error),
                  inputs_note(inputs));
  }
}

Call first_call(const serving::Model& model, std::span<const Input> inputs) {
  const WaitForImageChecks wait;
  return timed_call(model, inputs);
}

std::string summarize_latency(std::vector<Milliseconds> samples, bool with_p99) {
  std::ranges::sort(samples);
  std::ostringstream text;
  text << std::fixed << std::setprecision(3) << quantile(samples, 0.5) << " ms";
  if (samples.size() == 1 && !with_p99) {
    return text.str() + " (one call, no warm-up)";
  }
  text << " (median of " << samples.size() << "; min " << samples.front().count() << ", p90 "
       << quantile(samples, 0.9);
  if (with_p99) {
    text << ", p99 " << quantile(samples, 0.99);
  }
  text << ", max " << samples.back().count() << ")";
  return text.str();
}

}  // namespace sceneops::runner
