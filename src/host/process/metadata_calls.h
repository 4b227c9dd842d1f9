#pragma once

#include <memory>

#include "confine/caller_view.h"
#include "confine/gate.h"

namespace stepbox::host {

// Makes the code's chmod and utime calls for it, since Landlock cannot hold them to the workspace.
//
// The caller's own call never goes on. The host copies its arguments, opens the file, checks where
// that descriptor is, and acts on the descriptor, so nothing that the code changes meanwhile
// matters.
class MetadataCalls {
 public:
  // With processes, Landlock lets no file be linked into the session's own folders, where it could
  // be run.
  MetadataCalls(std::shared_ptr<const confine::CallerView> view, bool has_processes)
      : view_(std::move(view)), may_link_in_(view_->has_other_writable() && !has_processes) {}

  // Returns an errno, or 0. It can block on the file system.
  int perform(int listener, const confine::GateRequest& request) const;

 private:
  std::shared_ptr<const confine::CallerView> view_;
  bool may_link_in_;
};

}  // namespace stepbox::host
