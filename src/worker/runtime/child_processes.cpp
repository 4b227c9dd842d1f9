#include "worker/runtime/child_processes.h"

#include "values/python.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <span>

#include "worker/cpython/guest.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

constexpr std::size_t kMostPipeEnds = 1024;
constexpr int kLongestGap = 64;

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

struct PipeEnd {
  int fd;
  ino_t pipe;
  int mode;
};

// An end whose other side has been closed, as it will be once the children are gone.
void break_pipe(const PipeEnd& end) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), ::fcntl(end.fd, F_GETFL) & O_NONBLOCK) != 0) return;
  const sys::Fd reader(ends[0]);
  const sys::Fd writer(ends[1]);
  replace_descriptor(end.fd, (end.mode == O_RDONLY ? reader : writer).get());
}

}  // namespace

void unlink_forked_children() { ::pthread_atfork(nullptr, nullptr, drop_link); }

void mark_forks_as_checkpoints(bool marked) { is_checkpoint = marked; }

void before_checkpoint() { tell_python("note_return_codes"); }
void after_promotion() { tell_python("mark_children_gone"); }

// While the standby held such an end, a child would wait in vain for the worker to close its input.
void part_from_children() {
  if (!state.has_processes) return;
  ::setsid();
  std::array<PipeEnd, kMostPipeEnds> room;
  std::size_t count = 0;
  // The kernel hands out the lowest free number, so a long run of free ones is the end.
  for (int fd = 0, last_open = kControlFd; fd < last_open + kLongestGap && count < room.size();
       ++fd) {
    struct stat facts{};
    if (::fstat(fd, &facts) != 0) continue;
    last_open = std::max(last_open, fd);
    if (S_ISFIFO(facts.st_mode) && !is_output_pipe(facts, 0) && !is_output_pipe(facts, 1)) {
      room[count++] = {fd, facts.st_ino, ::fcntl(fd, F_GETFL) & O_ACCMODE};
    }
  }
  if (count == room.size()) return;
  const auto ends = std::span(room).first(count);
  for (const PipeEnd& end : ends) {
    const auto is_other_side = [&](const PipeEnd& other) {
      return other.pipe == end.pipe && (other.mode != end.mode || end.mode == O_RDWR);
    };
    // What a child wrote before it ended can still be read after a rollback.
    pollfd other_side{end.fd, 0, 0};
    if (std::ranges::none_of(ends, is_other_side) && ::poll(&other_side, 1, 0) == 0)
      break_pipe(end);
  }
}

}  // namespace stepbox::worker
