#include "worker/runtime/child_processes.h"

#include "values/python.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "worker/cpython/guest.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

// Of the main thread. Not thread_local, whose first use may allocate.
std::atomic<bool> is_checkpoint = false;

// Not closed, or the child's next socket could take the number and get its notices.
void drop_link() {
  if (is_checkpoint && on_main_thread()) return;
  const sys::Fd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  for (const int fd : {kChannelFd, kControlFd}) {
    if (::dup3(nothing.get(), fd, O_CLOEXEC) < 0) ::close(fd);
  }
  // The worker's handlers end it with a status, where a parent expects to see the signal.
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) std::signal(number, SIG_DFL);
}

// A signal handler of the code can raise in it, which must not cost the worker.
void tell_python(const char* function) {
  if (!state.has_processes) return;
  try {
    guest_function("compat.processes", function)();
  } catch (const py::Error&) {
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace

void unlink_forked_children() { ::pthread_atfork(nullptr, nullptr, drop_link); }

void mark_forks_as_checkpoints(bool marked) { is_checkpoint = marked; }

void before_checkpoint() { tell_python("note_return_codes"); }
void after_promotion() { tell_python("mark_children_gone"); }

}  // namespace stepbox::worker
