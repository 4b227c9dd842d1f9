#include "host/session/script_exit.h"

#include <sys/wait.h>

#include <csignal>

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// The verdict on a script must not depend on how crowded the machine is.
constexpr auto kExitReportWait = 5s;

}  // namespace

std::optional<int> exit_code_of(const Ending& ending, std::optional<int> claimed,
                                Launcher& launcher) {
  if (!ending.stop) return claimed.value_or(1);
  if (ending.stop->cause != Cause::kDied) return std::nullopt;
  const std::optional<wire::Notice>& notice = ending.stop->position;
  if (notice && notice->kind == wire::NoticeKind::kFault && notice->detail > 0 &&
      notice->detail < NSIG) {
    return -static_cast<int>(notice->detail);
  }
  const std::optional<int> status = launcher.wait_status_of(ending.worker_pid, kExitReportWait);
  if (!status) return std::nullopt;
  return WIFSIGNALED(*status) ? -WTERMSIG(*status) : WEXITSTATUS(*status);
}

}  // namespace stepbox::host
