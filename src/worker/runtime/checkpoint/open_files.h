#pragma once

#include "wire/launch.h"
#include "wire/link.h"
#include "wire/notice.h"
#include "worker/runtime/checkpoint/descriptor_table.h"
#include "worker/runtime/checkpoint/event_sources.h"
#include "worker/runtime/checkpoint/file_locks.h"
#include "worker/runtime/checkpoint/local_streams.h"

namespace stepbox::worker {

// A fork shares all that is open with its parent. So a standby notes how each thing stands as it is
// parked, and lets go of what it can make anew: while it held the end of a pipe, the worker's
// closing that would go unnoticed. Nothing here calls malloc.
class OpenFiles {
 public:
  OpenFiles();

  const DescriptorTable& table() const { return table_; }
  // Says what is still shared. `threads_may_wait`: on a descriptor.
  void describe(wire::Notice& notice, bool threads_may_wait) const;

  // For a standby that outlasts its step. Connections are lost, and its files hold no later lock.
  void share_nothing();

  // Puts a new link in place of the old, and all else back as it stood. False if a lock is missing.
  bool resume(const wire::LinkEnds& link, wire::Promotion reason) const;

 private:
  void let_go_of_remade() const;

  DescriptorTable table_ = list_own_descriptors();
  LocalStreams streams_;
  EventSources events_;
  FileLocks locks_;
  bool has_all_events_ = true;
};

}  // namespace stepbox::worker
