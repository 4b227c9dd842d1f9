#include "worker/runtime/checkpoint/timers.h"

#include <algorithm>
#include <csignal>

namespace stepbox::worker {
namespace {

constexpr std::array kKinds{ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF};
constexpr std::array kSignals{SIGALRM, SIGVTALRM, SIGPROF};

// Our own handler, which reports the line and then ends the process, resets itself.
bool ends_process(int number) {
  struct sigaction action{};
  ::sigaction(number, nullptr, &action);
  return action.sa_handler == SIG_DFL || (action.sa_flags & static_cast<int>(SA_RESETHAND)) != 0;
}

}  // namespace

Timers::Timers() : noted_(sys::Clock::now()) {
  for (std::size_t i = 0; i < kKinds.size(); ++i) ::getitimer(kKinds[i], &timers_[i]);
}

bool Timers::is_any_set() const {
  return std::ranges::any_of(timers_,
                             [](const itimerval& one) { return timerisset(&one.it_value); });
}

void Timers::restore() const {
  const auto waited =
      std::chrono::duration_cast<std::chrono::microseconds>(sys::Clock::now() - noted_).count();
  const timeval passed{waited / 1'000'000, waited % 1'000'000};
  for (std::size_t i = 0; i < kKinds.size(); ++i) {
    itimerval timer = timers_[i];
    if (!timerisset(&timer.it_value)) continue;
    if (kKinds[i] == ITIMER_REAL && timercmp(&timer.it_value, &passed, >)) {
      timersub(&timer.it_value, &passed, &timer.it_value);
    } else if (ends_process(kSignals[i])) {
      continue;
    } else if (kKinds[i] == ITIMER_REAL) {
      timer.it_value = timer.it_interval;
    }
    ::setitimer(kKinds[i], &timer, nullptr);
  }
}

}  // namespace stepbox::worker
