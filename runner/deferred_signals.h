#pragma once

#include <array>
#include <csignal>

namespace sceneops::runner {

/// Holds back SIGHUP, SIGINT and SIGTERM, in every thread, and raises those that came when it is
/// destroyed. Only one may exist at a time.
class DeferredSignals {
 public:
  static constexpr std::array kSignals = {SIGHUP, SIGINT, SIGTERM};

  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

 private:
  std::array<struct sigaction, kSignals.size()> previous_actions_{};
};

}  // namespace sceneops::runner
