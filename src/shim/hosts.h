#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// Whether the host makes this process's connections. Only then does the filter refuse this option
// before the kernel looks at the descriptor.
static inline bool has_host_list(void) {
  const int saved = errno;
  const bool has = setsockopt(-1, IPPROTO_IP, IP_OPTIONS, NULL, 0) != 0 && errno == ENOPROTOOPT;
  errno = saved;
  return has;
}

// Whether the session has a shell, which is known in the same way. The host then makes all
// connections too.
static inline bool has_shell(void) {
  const int saved = errno;
  const bool has = setsockopt(-1, IPPROTO_IP, IP_FREEBIND, NULL, 0) != 0 && errno == EACCES;
  errno = saved;
  return has;
}

// Whether any of the filters is in force, which pretend to set this option.
static inline bool has_filter(void) {
  const int saved = errno;
  const bool has = setsockopt(-1, SOL_SOCKET, SO_LINGER, NULL, 0) == 0;
  errno = saved;
  return has;
}

// A signal can interrupt the wait at the gate, and then no connection is under way.
static inline int connect_at_gate(int fd, const void* address, socklen_t size) {
  for (;;) {
    const int result = (int)syscall(SYS_connect, fd, address, size);
    if (result == 0 || errno != EINTR) return result;
  }
}
