#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "host/loop/suspension.h"
#include "sys/process.h"
#include "wire/launch.h"

namespace stepbox::host {

struct Command {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
};

// The host's handle on a keeper process (src/keeper).
class Keeper {
 public:
  // `folder` is removed when the keeper ends.
  Keeper(const std::string& program, const std::string& folder, const Command& template_command,
         const SuspensionWatch& suspension);
  // Waits until every process below the keeper has gone.
  ~Keeper();

  bool ended() const;

  // Kills the current template, if any. False if the keeper has gone.
  bool start_template(int socket, int log) const;

  void collect_exits();
  std::optional<int> wait_status_of(pid_t pid);

 private:
  sys::Fd socket_;
  sys::Fd exit_reports_;
  sys::Process process_;
  std::deque<wire::ExitReport> recent_exits_;
};

}  // namespace stepbox::host
