#include "runner/deferred_signals.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

namespace sceneops::runner {
namespace {

std::atomic<int> delivered;

TEST(DeferredSignals, HoldsBackASignalToAnyThreadUntilDestroyed) {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    delivered = 0;
    const auto original = std::signal(signal, [](int number) { delivered = number; });
    {
      const DeferredSignals deferred;
      std::thread([signal] { std::raise(signal); }).join();
      EXPECT_EQ(delivered, 0);
    }
    EXPECT_EQ(delivered, signal);
    std::signal(signal, original);
  }
}

}  // namespace
}  // namespace sceneops::runner
