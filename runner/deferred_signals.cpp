#include "runner/deferred_signals.h"

#include <atomic>
#include <cstddef>

namespace sceneops::runner {
namespace {

std::array<std::atomic<bool>, NSIG> is_pending;
static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler may not take a lock");

void mark_pending(int signal) {
  is_pending[static_cast<size_t>(signal)] = true;
}

}  // namespace

// A signal mask would cover this thread alone, and the signal would go to one of torch's.
DeferredSignals::DeferredSignals() {
  struct sigaction action {};
  action.sa_handler = mark_pending;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (size_t i = 0; i < kSignals.size(); ++i) {
    ::sigaction(kSignals[i], &action, &previous_actions_[i]);
  }
}

DeferredSignals::~DeferredSignals() {
  for (size_t i = 0; i < kSignals.size(); ++i) {
    ::sigaction(kSignals[i], &previous_actions_[i], nullptr);
    if (is_pending[static_cast<size_t>(kSignals[i])].exchange(false)) {
      static_cast<void>(std::raise(kSignals[i]));
    }
  }
}

}  // namespace sceneops::runner
