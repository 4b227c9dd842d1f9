#include "worker/runtime/checkpoint.h"

#include "values/python.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "sys/event.h"
#include "sys/scope_exit.h"
#include "worker/cpython/guest.h"
#include "worker/cpython/thread_states.h"
#include "worker/runtime/checkpoint/copy_ahead.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/checkpoint/inheritance.h"
#include "worker/runtime/child_processes.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/stop.h"

namespace stepbox::worker {
namespace {

// The code's at-fork hooks may hang, so the host can interrupt them.
template <class Hooks>
void run_hooks(Hooks hooks) {
  allow_stop();
  hooks();
  forbid_stop();
}

// A signal handler of the code can raise in any Python that runs here, and must not cost the
// worker.
template <class Action>
py::Ref despite_errors(const Action& action) {
  try {
    return action();
  } catch (const py::Error&) {
    PyErr_WriteUnraisable(nullptr);
    return {};
  }
}

// A signal would make the gate ask twice for a fork that is permitted once. The call is raw, since
// glibc's would unblock the signal that parks threads.
std::uint64_t exchange_signal_mask(std::uint64_t mask) {
  std::uint64_t previous = 0;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &previous, sizeof mask);
  return previous;
}

PyObject* loaded_module(PyObject* name) { return PyDict_GetItem(PyImport_GetModuleDict(), name); }

// A session with none of these, and no thread, is spared the reading of its memory map.
bool can_map_memory_itself() {
  static const std::array names{
      PyUnicode_InternFromString("mmap"), PyUnicode_InternFromString("_ctypes"),
      PyUnicode_InternFromString("_multiprocessing"), PyUnicode_InternFromString("_cffi_backend")};
  return std::ranges::any_of(names, [](PyObject* name) { return loaded_module(name) != nullptr; });
}

// Does not allocate: take_checkpoint has made room.
void report_fork(pid_t child, std::uint32_t error, std::uint64_t lost_threads) {
  send_notice({wire::NoticeKind::kForked, error, lost_threads,
               static_cast<std::uint64_t>(std::max(child, 0))});
  std::vector<pid_t>& standbys = state.process.standbys;
  // The newest may have become a fork and ended, and the host has yet to read its exit status.
  const pid_t newest = standbys.empty() ? 0 : standbys.back();
  std::erase_if(standbys, [&](pid_t pid) {
    return pid != newest && ::waitpid(pid, nullptr, WNOHANG | __WALL) != 0;
  });
  if (child > 0) standbys.push_back(child);
}

// So that files stay as they were at the fork.
void hold_until_request(const ParkedThreads& threads) {
  if (threads.count() > 0) sys::wait_readable(kChannelFd, sys::kNever);
}

class Attempt {
 public:
  Attempt(bool has_threads, bool copies_ahead)
      : needs_map_(has_threads || can_map_memory_itself()), copies_ahead_(copies_ahead) {
    if (needs_map_ || (copies_ahead && is_large_enough_to_copy_ahead())) {
      map_file_ = ask_for_memory_map();
    }
    if (has_threads && cpython::count_other_thread_states() > 0)
      handover_.traits = wire::kHasPythonThreads;
  }

  // An exact copy, of which neither the code nor its libraries need ever know.
  std::optional<Resumption> fork_all(const ParkedThreads& threads,
                                     const std::function<void()>& in_pause) {
    if (threads.count() > 0) handover_.threads = &threads;
    if (const auto resumption = fork(fork_standby, 0)) return resumption;
    report(0);
    // Python would run the handler of a timer that falls due.
    if (threads.were_all_blocked() && !handover_.timers.is_any_set()) in_pause();
    if (copies_ahead_) copy_ahead(handover_.map, kChannelFd);
    hold_until_request(threads);
    return std::nullopt;
  }

  // Python's fork protocol puts the locks of the `lost` threads in order.
  std::optional<Resumption> fork_main_thread(std::uint64_t lost, bool can_park) {
    if (lost == 0) {
      const auto resumption = fork(fork_keeping_id, 0);
      if (!resumption) report(0);
      return resumption;
    }
    // What that protocol loses is noted here: Python that ran in the copy any earlier would hand
    // the GIL to a lost thread.
    const py::Ref restore = despite_errors(
        [] { return guest_function("compat.resuming", "prepare_for_lost_threads")(); });
    run_hooks(PyOS_BeforeFork);
    const auto resumption = fork(fork_keeping_id, lost);
    if (resumption) {
      run_hooks(PyOS_AfterFork_Child);
      if (restore) despite_errors(restore);
      return resumption;
    }
    // Before the hooks, which could let another thread have the GIL.
    if (const ParkedThreads threads(can_park); threads.count() > 0) {
      report(lost);
      hold_until_request(threads);
    }
    run_hooks(PyOS_AfterFork_Parent);
    report(lost);
    return std::nullopt;
  }

 private:
  void report(std::uint64_t lost_threads) {
    if (!std::exchange(has_reported_, true)) report_fork(child_, error_, lost_threads);
  }

  std::optional<Resumption> fork(pid_t (*make_copy)(), std::uint64_t lost_threads) {
    if (map_file_) handover_.map = read_memory_map(map_file_.get());
    map_file_.reset();
    if (needs_map_ && handover_.map.empty()) handover_.traits |= wire::kSharesMemory;
    if (needs_map_ && lost_threads == 0) let_copy_inherit(handover_.map);
    const std::uint64_t mask = exchange_signal_mask(UINT64_MAX);
    mark_forks_as_checkpoints(true);
    const sys::ScopeExit undo([mask] {
      mark_forks_as_checkpoints(false);
      exchange_signal_mask(mask);
    });
    child_ = make_copy();
    if (child_ < 0) error_ = static_cast<std::uint32_t>(errno);
    if (child_ != 0) return std::nullopt;
    Resumption resumption = stand_by(handover_);
    resumption.lost_threads = lost_threads > 0;
    return resumption;
  }

  const bool needs_map_;
  const bool copies_ahead_;
  sys::Fd map_file_;
  Handover handover_;
  pid_t child_ = 0;
  std::uint32_t error_ = 0;
  bool has_reported_ = false;
};

}  // namespace

std::optional<Resumption> take_main_thread_checkpoint() {
  state.process.standbys.reserve(state.process.standbys.size() + 1);
  const std::uint64_t lost = count_other_threads().value_or(cpython::count_other_thread_states());
  return Attempt(lost > 0, false).fork_main_thread(lost, true);
}

std::optional<Resumption> take_checkpoint(const std::function<void()>& in_pause,
                                          bool copies_ahead) {
  state.process.standbys.reserve(state.process.standbys.size() + 1);
  const pid_t worker = state.process.pid;
  const std::uint64_t python_threads = cpython::count_other_thread_states();
  const bool has_threads = count_other_threads().value_or(python_threads) > 0;
  Attempt attempt(has_threads, copies_ahead);
  std::optional<Resumption> resumption;
  bool kept_threads = false;
  {
    const ParkedThreads threads(has_threads);
    kept_threads = threads.succeeded();
    if (kept_threads) resumption = attempt.fork_all(threads, in_pause);
  }
  if (kept_threads) {
    if (resumption) cpython::adopt_thread_states(worker, kernel_id_of);
    return resumption;
  }
  // Python can be told that its threads have gone. A library would wait for its own for ever.
  const std::uint64_t lost = count_other_threads().value_or(python_threads);
  if (lost > python_threads) {
    report_fork(-1, wire::kThreadsNotParked, lost);
    return std::nullopt;
  }
  return attempt.fork_main_thread(lost, false);
}

}  // namespace stepbox::worker
