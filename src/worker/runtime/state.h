#pragma once

#include "values/python.h"

#include <pthread.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "wire/terms.h"

namespace stepbox::worker {

// What describes one process, and so is wrong in a copy of it. A new worker and a promoted standby
// make it afresh with their link, and the standby also renews its Channel. A rollback or a fork
// resets nothing else: all other state of the worker is part of the checkpoint.
struct ProcessState {
  pid_t pid = 0;
  // Which pipes the host reads. The code may have copied them or put something else at 1 and 2.
  std::array<ino_t, 2> output_pipes{};
  // Reaped by pid, since the code may have children of its own.
  std::vector<pid_t> standbys;
};

// What the worker's layers share. State that only one file needs stays in that file.
struct State {
  // Set in the template. A fork keeps both identities of the thread.
  pthread_t main_thread{};
  PyThreadState* main_thread_state = nullptr;
  bool is_confined = false;
  // Policy.processes, in confinement.
  bool has_processes = false;
  bool hides_files = false;  // As confine/file_view.h does, and so there is no /proc.

  // Of the current or last request. A guard on a hot path keeps a figure derived from these.
  wire::StepLimits limits;

  ProcessState process;
};

// Never destroyed, since threads and signal handlers may outlast exit().
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): nothing can load without that memory.
inline State& state = *new State;

// A child that the code has forked runs on in the worker's code, but is no worker.
inline bool in_forked_child() {
  return (!state.is_confined || state.has_processes) && ::getpid() != state.process.pid;
}

inline bool on_main_thread() { return ::pthread_equal(state.main_thread, ::pthread_self()) != 0; }

}  // namespace stepbox::worker
