#include "host/session/workspace_restorer.h"

#include <chrono>
#include <exception>

#include "sys/event.h"
#include "sys/proc_files.h"
#include "sys/process.h"

namespace stepbox::host {
namespace {

using Status = ForkWorkspace::Status;

constexpr std::chrono::seconds kForkExitWait{30};

// Its last thread has left the code for good. Freeing its memory then takes much longer.
bool is_exiting(pid_t pid) {
  const auto facts = sys::read_facts(pid);
  return facts && facts->is_exiting && facts->threads == 1;
}

}  // namespace

const char* ForkWorkspace::obstacle() const {
  if (status == Status::kInUse) return "its last disposable fork is still open";
  if (status == Status::kNotRestored) return "its files could not be put back after the last fork";
  return nullptr;
}

WorkspaceRestorer::WorkspaceRestorer(std::shared_ptr<ForkWorkspace> workspace)
    : workspace_(std::move(workspace)) {
  workspace_->files->save(false);
  workspace_->status = Status::kInUse;
}

void WorkspaceRestorer::note_worker(pid_t worker) {
  if (std::exchange(worker_, worker) != worker) pidfd_ = sys::open_pidfd(worker);
}

WorkspaceRestorer::~WorkspaceRestorer() {
  const sys::Instant deadline = sys::Clock::now() + kForkExitWait;
  try {
    const bool has_exited = !pidfd_ ||
                            workspace_->spinner.wait_for([&] { return is_exiting(worker_); }) ||
                            sys::wait_readable(pidfd_.get(), deadline);
    const Restoration done =
        workspace_->files->restore({.have_writers_gone = has_exited, .spares_others = false});
    const bool is_restored = has_exited && done.is_whole() && done.failures.empty();
    workspace_->status = is_restored ? Status::kFree : Status::kNotRestored;
  } catch (const std::exception&) {
    workspace_->status = Status::kNotRestored;
  }
}

}  // namespace stepbox::host
