#pragma once

#include <poll.h>
#include <unistd.h>

#include "sys/process.h"
#include "wire/launch.h"

namespace stepbox::keeper {

// Tells of the host's death, which its socket does not while a fork of the host has a copy. Without
// pidfds, the keeper asks now and then who its parent is.
class HostWatch {
 public:
  pid_t pid() const { return pid_; }
  pollfd to_poll() const { return {has_pidfd_ ? wire::kHostPidFd : -1, POLLIN, 0}; }
  int poll_timeout() const { return has_pidfd_ ? -1 : kPeriodMs; }
  bool has_gone(const pollfd& polled) const {
    return has_pidfd_ ? polled.revents != 0 : ::getppid() != pid_;
  }

 private:
  static constexpr int kPeriodMs = 250;

  const pid_t pid_ = ::getppid();
  const bool has_pidfd_ = sys::has_pidfds();
};

}  // namespace stepbox::keeper
