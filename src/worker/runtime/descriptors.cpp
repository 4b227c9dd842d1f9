#include "worker/runtime/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>

#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

// Second copies of the output pipes, just below the channel.
constexpr std::array kSpareOutputFds{kChannelFd - 2, kChannelFd - 1};

const sys::Fd& output_of(const wire::LinkEnds& link, std::size_t stream) {
  return stream == 0 ? link.standard_output : link.standard_error;
}

// Frees nothing, since a parked thread may hold malloc's lock.
void renew_process_state(const wire::LinkEnds& link) {
  state.process.pid = ::getpid();
  state.process.standbys.clear();
  for (const std::size_t stream : {0U, 1U}) {
    struct stat facts{};
    ::fstat(output_of(link, stream).get(), &facts);
    state.process.output_pipes[stream] = facts.st_ino;
  }
}

}  // namespace

bool is_output_pipe(const struct stat& facts, std::size_t stream) {
  return S_ISFIFO(facts.st_mode) && facts.st_ino == state.process.output_pipes[stream];
}

void replace_descriptor(int fd, int with) {
  const int flags = ::fcntl(fd, F_GETFD);
  ::dup3(with, fd, flags > 0 ? O_CLOEXEC : 0);
}

void install_link(wire::LinkEnds link) {
  renew_process_state(link);
  const auto place = [](sys::Fd& from, int to, int flags) {
    sys::check(::dup3(from.release(), to, flags), "take over the link");
  };
  place(link.channel, kChannelFd, O_CLOEXEC);
  place(link.control, kControlFd, O_CLOEXEC);
  place(link.standard_output, STDOUT_FILENO, 0);
  place(link.standard_error, STDERR_FILENO, 0);
  sys::close_descriptors(STDERR_FILENO + 1, kChannelFd - 1);
  sys::close_descriptors(kControlFd + 1);
  ::dup3(STDOUT_FILENO, kSpareOutputFds[0], O_CLOEXEC);
  ::dup3(STDERR_FILENO, kSpareOutputFds[1], O_CLOEXEC);
}

bool reopen_standard_descriptors() {
  std::array<pollfd, 3> standard{
      {{STDIN_FILENO, 0, 0}, {STDOUT_FILENO, 0, 0}, {STDERR_FILENO, 0, 0}}};
  if (::poll(standard.data(), standard.size(), 0) <= 0) return false;
  // The lowest free number is the one that is wanted.
  if (standard[0].revents == POLLNVAL) ::open("/dev/null", O_RDONLY);
  bool has_reopened = false;
  for (const std::size_t stream : {0U, 1U}) {
    const pollfd& output = standard[1 + stream];
    struct stat facts{};
    if (output.revents == POLLNVAL && ::fstat(kSpareOutputFds[stream], &facts) == 0 &&
        is_output_pipe(facts, stream)) {
      has_reopened |= ::dup2(kSpareOutputFds[stream], output.fd) >= 0;
    }
  }
  return has_reopened;
}

void replace_link(const wire::LinkEnds& link) {
  renew_process_state(link);
  replace_descriptor(kChannelFd, link.channel.get());
  replace_descriptor(kControlFd, link.control.get());
}

}  // namespace stepbox::worker
