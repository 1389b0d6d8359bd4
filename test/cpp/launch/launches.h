// The fixture that runs kernel entry points against the limits of GPUs that the tests do not run
// on. It is for those that ask for dynamic shared memory, or plan by the number of multiprocessors.

#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <random>

#include "ops/common/accessor.h"
#include "test/cpp/launch/fake_runtime.h"

namespace sceneops {

constexpr int kRounds = 300;

class Launches : public testing::TestWithParam<fake::Card> {
 protected:
  void TearDown() override { EXPECT_FALSE(fake::launches().empty()); }

  // Spread over all magnitudes.
  int up_to(int most) {
    const int limit = random_() % 2 == 0 ? most : std::max(most >> random_() % 12, 1);
    return 1 + static_cast<int>(random_() % limit);
  }

  bool coin() { return random_() % 2 == 0; }
  int real_bytes() { return coin() ? 4 : 8; }
  Dtype any_dtype() { return static_cast<Dtype>(random_() % 4); }

  // Launchers look at the alignment of addresses, and at nothing behind them.
  void* address() { return memory_; }

  // NCHW or NHWC, and now and then at an address that allows no vector access.
  Accessor accessor(int64_t channels, int64_t height, int64_t width,
                    bool may_be_channels_last = true) {
    void* const data = memory_ + (random_() % 4 == 0 ? 8 : 0);
    const int64_t image = channels * height * width;
    if (may_be_channels_last && coin()) return {data, image, 1, width * channels, channels};
    return {data, image, height * width, width, 1};
  }

  static size_t most_shared_bytes() {
    return std::ranges::max(fake::launches(), {}, &fake::Launch::shared_bytes).shared_bytes;
  }

  const Gpu gpu_ = fake::use(GetParam());

 private:
  std::mt19937 random_{0};
  alignas(256) std::byte memory_[256]{};
};

}  // namespace sceneops
