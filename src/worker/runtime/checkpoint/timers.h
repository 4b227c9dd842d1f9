#pragma once

#include <sys/time.h>

#include <array>

#include "sys/clock.h"

namespace stepbox::worker {

// The timers of signal.alarm and signal.setitimer, which a fork does not inherit.
class Timers {
 public:
  // In the worker.
  Timers();

  bool is_any_set() const;

  // In the standby. An alarm keeps its moment, and is spent if that has passed: or one that ends
  // the process would end every step from then on.
  void restore() const;

 private:
  std::array<itimerval, 3> timers_{};
  sys::Instant noted_;
};

}  // namespace stepbox::worker
