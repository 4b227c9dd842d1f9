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
#include "worker/runtime/checkpoint/inheritance.h"
#include "worker/runtime/checkpoint/standby.h"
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

// The pair by which the loop of top-level await wakes itself.
std::array<int, 2> step_loop_descriptors() {
  static PyObject* const name = PyUnicode_InternFromString("stepbox._guest.step.awaiting");
  std::array<int, 2> pair{-1, -1};
  if (PyObject* module = loaded_module(name)) {
    despite_errors([&] {
      const py::Ref numbers = py::Ref::borrow(module).attribute("wake_up_descriptors");
      if (PyArg_Parse(numbers.get(), "(ii)", pair.data(), &pair[1]) == 0) throw py::Error();
      return py::Ref();
    });
  }
  return pair;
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

class Attempt {
 public:
  explicit Attempt(bool has_threads) : needs_map_(has_threads || can_map_memory_itself()) {
    if (needs_map_ || is_large_enough_to_copy_ahead()) map_file_ = ask_host_for_memory_map();
    if (has_threads) handover_.renewed = step_loop_descriptors();
    if (has_threads && cpython::count_other_thread_states() > 0)
      handover_.traits = wire::kHasPythonThreads;
  }

  // An exact copy, of which neither the code nor its libraries need ever know.
  std::optional<Resumption> fork_all(ParkedThreads& threads,
                                     const std::function<void()>& in_pause) {
    if (threads.count() > 0) handover_.threads = &threads;
    // A child that sends no signal as it ends is passed over by the code's own wait().
    const int exit_signal = state.has_processes ? 0 : SIGCHLD;
    const auto resumption = fork([&] { return fork_unnoticed(exit_signal); }, 0);
    if (resumption) return resumption;
    if (threads.were_all_blocked()) in_pause();
    copy_ahead(handover_.map, kChannelFd);
    if (threads.count() > 0) sys::wait_readable(kChannelFd, sys::kNever);
    return std::nullopt;
  }

  // Python's fork protocol puts the locks of the `lost` threads in order.
  std::optional<Resumption> fork_main_thread(std::uint64_t lost) {
    if (lost == 0) return fork(fork_keeping_id, 0);
    // What that protocol loses is noted here: Python that ran in the copy any earlier would hand
    // the GIL to a lost thread.
    const py::Ref restore = despite_errors(
        [] { return guest_function("compat.resuming", "prepare_for_lost_threads")(); });
    run_hooks(PyOS_BeforeFork);
    const auto resumption = fork(fork_keeping_id, lost, [] { run_hooks(PyOS_AfterFork_Parent); });
    if (!resumption) return std::nullopt;
    run_hooks(PyOS_AfterFork_Child);
    if (restore) despite_errors(restore);
    return resumption;
  }

 private:
  template <class Fork>
  std::optional<Resumption> fork(
      Fork make_copy, std::uint64_t lost_threads, void (*in_parent)() = [] {}) {
    if (map_file_) handover_.map = read_memory_map(map_file_.get());
    map_file_.reset();
    if (needs_map_ && handover_.map.empty()) handover_.traits |= wire::kSharesMemory;
    if (needs_map_ && lost_threads == 0) let_copy_inherit(handover_.map);
    pid_t child = 0;
    int error = 0;
    {
      const std::uint64_t mask = exchange_signal_mask(UINT64_MAX);
      mark_forks_as_checkpoints(true);
      const sys::ScopeExit undo([mask] {
        mark_forks_as_checkpoints(false);
        exchange_signal_mask(mask);
      });
      child = make_copy();
      if (child == 0) return Resumption{stand_by(handover_), lost_threads > 0};
      if (child < 0) error = errno;
    }
    in_parent();
    report_fork(child, static_cast<std::uint32_t>(error), lost_threads);
    return std::nullopt;
  }

  const bool needs_map_;
  sys::Fd map_file_;
  Handover handover_{.worker = state.process.pid};
};

}  // namespace

std::optional<Resumption> take_main_thread_checkpoint() {
  state.process.standbys.reserve(state.process.standbys.size() + 1);
  const std::uint64_t lost = count_other_threads().value_or(cpython::count_other_thread_states());
  return Attempt(lost > 0).fork_main_thread(lost);
}

std::optional<Resumption> take_checkpoint(const std::function<void()>& in_pause) {
  state.process.standbys.reserve(state.process.standbys.size() + 1);
  const pid_t worker = state.process.pid;
  const std::uint64_t python_threads = cpython::count_other_thread_states();
  const bool has_threads = count_other_threads().value_or(python_threads) > 0;
  Attempt attempt(has_threads);
  std::optional<Resumption> resumption;
  bool kept_threads = false;
  {
    ParkedThreads threads(has_threads);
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
  return attempt.fork_main_thread(lost);
}

}  // namespace stepbox::worker
