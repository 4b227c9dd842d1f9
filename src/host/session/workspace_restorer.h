#pragma once

#include <atomic>
#include <memory>

#include "host/workspace/file_rollback.h"
#include "sys/fd.h"
#include "sys/spinner.h"

namespace stepbox::host {

// What a session and its disposable forks share.
struct ForkWorkspace {
  enum class Status { kFree, kInUse, kNotRestored };

  ForkWorkspace(std::shared_ptr<TrackedFolder> folder, CopyStore::MakeFolder make_folder,
                std::uint64_t budget)
      : files(std::move(folder), std::move(make_folder), budget) {}

  // Null if it is free for a fork.
  const char* obstacle() const;

  WorkspaceRollback files;
  std::atomic<Status> status = Status::kFree;
  sys::Spinner spinner;
};

// A disposable fork's use of the workspace. Its end undoes every change since its start.
class WorkspaceRestorer {
 public:
  explicit WorkspaceRestorer(std::shared_ptr<ForkWorkspace> workspace);
  // The worker has been killed by then.
  ~WorkspaceRestorer();

  // Before each request. A killed worker may still finish a write, so its exit is awaited.
  void note_worker(pid_t worker);

 private:
  const std::shared_ptr<ForkWorkspace> workspace_;
  pid_t worker_ = 0;
  sys::Fd pidfd_;
};

}  // namespace stepbox::host
