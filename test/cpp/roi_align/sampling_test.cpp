// What the kernels rely on in the shared arithmetic, and when CUDA stages its input.

#include "ops/roi_align/sampling.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>
#include <vector>

namespace sceneops::roi_align_ops {
namespace {

using Taps = std::vector<std::pair<int, float>>;

constexpr int kSize = 21;
constexpr int kBins = 3;

Taps taps_within(const Axis<float>& axis, int bin, Span window) {
  Taps taps;
  for_each_tap(axis, bin, kSize, window,
               [&](int pixel, float weight) { taps.emplace_back(pixel, weight); });
  return taps;
}

// Short and long, upright and inverted, at every ratio up to 9.
std::vector<Axis<float>> random_axes() {
  std::mt19937 generator(0);
  std::uniform_real_distribution<float> corner(-10, kSize + 10);
  std::vector<Axis<float>> axes;
  for (int i = 0; i < 600; ++i) {
    Pooling pooling{};
    pooling.spatial_scale = i % 7 == 0 ? 1e7 : 1;
    pooling.sampling_ratio = i / 2 % 10;
    pooling.aligned = i % 2 == 0;
    const float from = corner(generator);
    axes.push_back(make_axis(pooling, from, corner(generator), kBins));
  }
  return axes;
}

TEST(RoiSampling, TapsRiseWithinTheReach) {
  for (const Axis<float>& axis : random_axes()) {
    const Span span = reach(axis, kBins, kSize);
    for (int bin = 0; bin < kBins; ++bin) {
      int least = span.begin;
      for (const auto& [pixel, weight] : taps_within(axis, bin, {0, kSize})) {
        ASSERT_TRUE(least <= pixel && pixel < span.end && weight > 0);
        least = pixel + 1;
      }
    }
  }
}

TEST(RoiSampling, WindowsShareOutTheSameTaps) {
  constexpr int kWindow = 4;
  for (const Axis<float>& axis : random_axes()) {
    for (int bin = 0; bin < kBins; ++bin) {
      Taps joined;
      for (int first = 0; first < kSize; first += kWindow) {
        const Taps part = taps_within(axis, bin, {first, min(first + kWindow, kSize)});
        joined.insert(joined.end(), part.begin(), part.end());
      }
      ASSERT_EQ(joined, taps_within(axis, bin, {0, kSize}));
    }
  }
}

TEST(RoiSampling, NoBinOutsideTheReachingOnesHasATap) {
  for (const Axis<float>& axis : random_axes()) {
    for (int first = 0; first < kSize && axis.samples > 0; ++first) {
      const Span window{first, min(first + 1 + first % 4, kSize)};
      const Span bins = bins_reaching(axis, kBins, window);
      ASSERT_TRUE(0 <= bins.begin && bins.begin <= bins.end && bins.end <= kBins);
      for (int bin = 0; bin < kBins; ++bin) {
        ASSERT_TRUE(is_inside(bin - bins.begin, bins.size()) ||
                    taps_within(axis, bin, window).empty());
      }
    }
  }
}

}  // namespace
}  // namespace sceneops::roi_align_ops
