#include "runner/timing.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace sceneops::runner {
namespace {

// Interpolates between neighbours, as numpy.quantile does.
double quantile(const std::vector<Milliseconds>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below].count(), sorted[above].count(), position - std::floor(position));
}

}  // namespace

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
