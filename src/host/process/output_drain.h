#pragma once

#include <deque>
#include <mutex>

#include "host/loop/supervisor.h"
#include "sys/fd.h"

namespace stepbox::host {

// Reads and drops what background jobs print to pipes that no step reads any more. Closing those
// would kill the jobs, and leaving them would block them. Any thread may use it.
class OutputDrain : public EventHandler {
 public:
  explicit OutputDrain(Supervisor& supervisor) : supervisor_(supervisor) {}

  // `pipe` does not block. It is closed once no process has its other end.
  void take(sys::Fd pipe);
  void close();

 private:
  void on_ready(int /*tag*/) override {}
  void on_due(sys::Instant now) override;
  void on_failure(const char* /*what*/) override { close(); }

  Supervisor& supervisor_;
  std::mutex mutex_;
  std::deque<sys::Fd> pipes_;
};

}  // namespace stepbox::host
