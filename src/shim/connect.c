// Where the host makes a connection or a listener, the caller gets a new socket in the place of its
// own. This hides the change: it carries options over, answers a repeated call as the kernel would,
// and waits for the other side here, where a signal or a timeout can end the wait.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/time.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "shim/socket_names.h"

static const struct {
  int level;
  int name;
} kOptions[] = {
    {SOL_SOCKET, SO_KEEPALIVE},   {SOL_SOCKET, SO_RCVTIMEO},  {SOL_SOCKET, SO_SNDTIMEO},
    {IPPROTO_TCP, TCP_NODELAY},   {IPPROTO_TCP, TCP_CORK},    {IPPROTO_TCP, TCP_KEEPIDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL}, {IPPROTO_TCP, TCP_KEEPCNT}, {IPPROTO_TCP, TCP_USER_TIMEOUT},
    {SOL_SOCKET, SO_PASSCRED},
};
enum { kOptionCount = sizeof kOptions / sizeof kOptions[0], kMillisecondsWhileFull = 2 };

struct Option {
  struct timeval value;  // The largest of them.
  socklen_t size;
};

static int pending_error(int fd) {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

// `call` is the number of connect or of bind. Returns an errno, or 0.
static int call_with_options(long call, int fd, const struct sockaddr* address, socklen_t size) {
  struct Option options[kOptionCount];
  for (int i = 0; i < kOptionCount; ++i) {
    struct Option* const option = &options[i];
    option->size = sizeof option->value;
    if (getsockopt(fd, kOptions[i].level, kOptions[i].name, &option->value, &option->size) != 0) {
      option->size = 0;
    }
  }
  int error = EINTR;
  while (error == EINTR) error = syscall(call, fd, address, size) == 0 ? 0 : errno;
  for (int i = 0; i < kOptionCount && (error == 0 || error == EINPROGRESS); ++i) {
    if (options[i].size == 0) continue;
    setsockopt(fd, kOptions[i].level, kOptions[i].name, &options[i].value, options[i].size);
  }
  return error;
}

static int await_connection(int fd) {
  struct timeval limit = {0};
  socklen_t size = sizeof limit;
  getsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, &size);
  const long long milliseconds = (limit.tv_sec * 1000LL) + ((limit.tv_usec + 999) / 1000);
  struct pollfd state = {.fd = fd, .events = POLLOUT};
  const int ready =
      poll(&state, 1, milliseconds > 0 && milliseconds < INT32_MAX ? (int)milliseconds : -1);
  if (ready < 0) return errno;
  return ready == 0 ? EINPROGRESS : pending_error(fd);
}

// Negative if it is no TCP socket.
static int tcp_state(int fd) {
  uint8_t state = 0;  // The first member of tcp_info.
  socklen_t size = sizeof state;
  return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &size) == 0 ? state : -1;
}

static bool is_datagram_socket(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_DGRAM;
}

// These three return an errno, or 0.
static int connect_by_host(int fd, const struct sockaddr* address, socklen_t size) {
  const int flags = fcntl(fd, F_GETFL);
  const int state = tcp_state(fd);
  if (state < 0 && is_datagram_socket(fd)) return call_with_options(SYS_connect, fd, address, size);
  if (state < 0 && errno != EOPNOTSUPP) return errno;
  if (state < 0) {  // One of a pair, or what a shell has in the place of a UDP socket.
    report_failure(&(struct FailedCall){.action = "udp"}, EPERM);
    return EPERM;
  }
  const bool blocks = (flags & O_NONBLOCK) == 0;
  if (state == TCP_SYN_SENT) return blocks ? await_connection(fd) : EALREADY;
  // A socket that the host has bound listens from the start.
  if (state != TCP_CLOSE && state != TCP_LISTEN) return EISCONN;
  int error = pending_error(fd);
  if (error != 0) return error;
  if (!blocks) return call_with_options(SYS_connect, fd, address, size);
  fcntl(fd, F_SETFL, flags | O_NONBLOCK);
  error = call_with_options(SYS_connect, fd, address, size);
  fcntl(fd, F_SETFL, flags);
  return error == EINPROGRESS ? await_connection(fd) : error;
}

static int connect_unix(int fd, const struct sockaddr* address, socklen_t size) {
  for (;;) {
    const int error = call_with_options(SYS_connect, fd, address, size);
    if (error == EPERM) report_failure(&(struct FailedCall){.action = "unix"}, error);
    if (error != EAGAIN || (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0) return error;
    poll(NULL, 0, kMillisecondsWhileFull);
  }
}

FIND_IN_LIBC(connect)

// With processes it waits at the gate first. EINTR must mean that the connection is under way.
static int connect_itself(int fd, const struct sockaddr* address, socklen_t size) {
  while (LIBC(connect)(fd, address, size) != 0) {
    const int error = errno;
    if (error != EINTR) return error;
    const int state = tcp_state(fd);
    if (state >= 0 && state != TCP_CLOSE) return error;
  }
  return 0;
}

static bool is_unix(const struct sockaddr* address, socklen_t size) {
  return address != NULL && size >= sizeof address->sa_family && address->sa_family == AF_UNIX;
}

static int as_status(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

EXPORTED int connect(int fd, const struct sockaddr* address, socklen_t size) {
  if (is_unix(address, size) && has_filter()) return as_status(connect_unix(fd, address, size));
  const bool is_by_host = has_host_list() || has_shell();
  return as_status((is_by_host ? connect_by_host : connect_itself)(fd, address, size));
}

EXPORTED int bind(int fd, const struct sockaddr* address, socklen_t size) {
  if (!has_filter()) return (int)syscall(SYS_bind, fd, address, size);
  const int error = call_with_options(SYS_bind, fd, address, size);
  if (error == 0 && is_unix(address, size)) note_unix_name(fd, address, size);
  if (error != 0) {
    const char* action = is_unix(address, size) ? "unix" : "listen";
    report_failure(&(struct FailedCall){.action = action}, error);
  }
  return as_status(error);
}

// The kernel would bind a socket that has no address. The host does nothing of its own accord.
EXPORTED int listen(int fd, int backlog) {
  struct sockaddr_storage any = {0};
  socklen_t size = sizeof any;
  if (tcp_state(fd) == TCP_CLOSE && has_shell() &&
      getsockname(fd, (struct sockaddr*)&any, &size) == 0 &&
      bind(fd, (const struct sockaddr*)&any, size) != 0) {
    return -1;
  }
  int error = EINTR;
  while (error == EINTR) error = syscall(SYS_listen, fd, backlog) == 0 ? 0 : errno;
  if (error != 0) report_failure(&(struct FailedCall){.action = "listen"}, error);
  return as_status(error);
}
