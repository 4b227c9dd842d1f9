#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "host/loop/supervisor.h"
#include "host/process/tree_meter.h"
#include "host/process/warning.h"
#include "host/workspace/disk_meter.h"
#include "stepbox/limits.h"

namespace stepbox::host {

// Holds a shell's background jobs to the session's limits between steps. The gate sees to their
// number. Past the memory or the disk limit they are killed, and past a limit of time they are
// frozen until the next step.
class JobWatch : public EventHandler {
 public:
  JobWatch(Supervisor& supervisor, std::shared_ptr<DiskMeter> disk, const Limits& limits)
      : supervisor_(supervisor), disk_(std::move(disk)), limits_(limits) {}

  // Never blocks. `cpu_so_far` is the children's, by the meter's last reading.
  void start(std::shared_ptr<Children> children, std::shared_ptr<TreeMeter> meter,
             sys::Duration cpu_so_far);

  // The worker has started a child since, before it was frozen.
  void wake();

  struct Pause {
    // The last that was taken, if any.
    std::optional<TreeReading> reading;
    std::shared_ptr<TreeMeter> meter;
    std::vector<Warning> warnings;
  };
  // Looks once more, so that what the jobs did is not laid to the next step.
  Pause finish();

 private:
  struct Watched {
    std::shared_ptr<Children> children;
    std::shared_ptr<TreeMeter> meter;
    sys::Duration cpu_before{};
    sys::Instant since;
    // Of the processes that were there at the last look.
    std::optional<sys::Duration> cpu_seen{};
    bool is_frozen = false;
    Pause pause{};
  };

  void on_ready(int /*tag*/) override {}
  void on_due(sys::Instant now) override;
  void on_failure(const char* what) override;

  // These block. The first returns when it should next be called, if at all.
  std::optional<sys::Instant> look(Watched& jobs);
  // Names the limit that has been passed, if any.
  std::optional<std::string> measure(Watched& jobs);
  static void end(Watched& jobs, const std::string& reason);

  Supervisor& supervisor_;
  const std::shared_ptr<DiskMeter> disk_;
  const Limits limits_;

  std::mutex mutex_;
  std::condition_variable looked_;
  // Its contents are for the thread that looks.
  std::shared_ptr<Watched> watched_;
  bool is_looking_ = false;
};

}  // namespace stepbox::host
