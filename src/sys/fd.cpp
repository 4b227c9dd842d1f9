#include "sys/fd.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string>
#include <system_error>

namespace stepbox::sys {
namespace {
constexpr long kCloseRange = 436;  // The same on every architecture; older headers lack it.
}

void Fd::reset(int fd) {
  if (fd_ >= 0) ::close(fd_);
  fd_ = fd;
}

void fail(std::string_view action) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), "could not " + std::string(action));
}

Pipe make_pipe() {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(int fd) {
  check(::fcntl(fd, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
}

void close_descriptors(unsigned first, unsigned last) {
  if (first > last || ::syscall(kCloseRange, first, last, 0) == 0) return;
  rlimit limit{};
  check(::getrlimit(RLIMIT_NOFILE, &limit), "read the descriptor limit");
  for (rlim_t fd = first; fd <= last && fd < limit.rlim_cur; ++fd) ::close(static_cast<int>(fd));
}

}  // namespace stepbox::sys
