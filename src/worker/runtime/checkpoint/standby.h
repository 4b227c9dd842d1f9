#pragma once

#include <cstdint>

#include "wire/launch.h"
#include "worker/runtime/checkpoint/memory_map.h"
#include "worker/runtime/checkpoint/threads.h"
#include "worker/runtime/checkpoint/timers.h"

namespace stepbox::worker {

// What the worker notes for its standby, just before the fork.
struct Handover {
  // Null if the copy is to have no thread but the main one.
  const ParkedThreads* threads = nullptr;
  // Empty if it was not needed.
  MemoryMap map;
  Timers timers;
  // Of wire::StandbyTrait, as far as the worker knows them.
  std::uint32_t traits = 0;
};

struct Resumption {
  wire::Promotion reason{};
  bool lost_file_locks = false;
  // The worker had threads that could not be parked, and their locks may still be held.
  bool lost_threads = false;
};

// As fork(2), unknown to the code and its libraries.
pid_t fork_standby();

// The life of a standby, from the fork until the host promotes it, or a copy that the host has
// asked it for. It returns with its new link in place and its threads ready to be released, or else
// exits. Does not call malloc.
Resumption stand_by(const Handover& handover);

}  // namespace stepbox::worker
