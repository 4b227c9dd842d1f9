// A listener that the host has made has an address of the host's choice. These show the one that
// the code asked for.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include "shim/socket_names.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/un.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "wire/loopback.h"

enum { kMostUnixNames = 32 };

// The latest that this process has bound, or its parent before a fork.
static struct {
  struct sockaddr_un real;
  struct sockaddr_un asked;
  socklen_t asked_size;
} unix_names[kMostUnixNames];
static atomic_uint unix_names_noted;

void note_unix_name(int fd, const struct sockaddr* asked, socklen_t size) {
  if (size <= sizeof asked->sa_family || size > sizeof(struct sockaddr_un)) return;
  __typeof__(&unix_names[0]) entry = &unix_names[unix_names_noted++ % kMostUnixNames];
  memset(entry, 0, sizeof *entry);
  memcpy(&entry->asked, asked, size);
  // The kernel gives a path's length with its null, whatever length it was given.
  const size_t length = strnlen(entry->asked.sun_path, sizeof entry->asked.sun_path - 1);
  entry->asked_size = length == 0 ? size : offsetof(struct sockaddr_un, sun_path) + length + 1;
  socklen_t real_size = sizeof entry->real;
  syscall(SYS_getsockname, fd, &entry->real, &real_size);
}

static void show_unix_name(struct sockaddr_storage* name, socklen_t* size) {
  for (int i = 0; i < kMostUnixNames && *size > sizeof name->ss_family; ++i) {
    if (memcmp(name, &unix_names[i].real, sizeof unix_names[i].real) != 0) continue;
    memcpy(name, &unix_names[i].asked, sizeof unix_names[i].asked);
    *size = unix_names[i].asked_size;
    return;
  }
}

static bool is_connected(int fd) {
  struct sockaddr_storage peer;
  socklen_t size = sizeof peer;
  return syscall(SYS_getpeername, fd, &peer, &size) == 0;
}

static void show_loopback(int fd, struct sockaddr_storage* name) {
  struct sockaddr_in* const v4 = (struct sockaddr_in*)name;
  struct sockaddr_in6* const v6 = (struct sockaddr_in6*)name;
  const bool is_v4 = name->ss_family == AF_INET;
  if (!is_v4 && !IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)) return;
  const uint8_t* const bytes = is_v4 ? (const uint8_t*)&v4->sin_addr : &v6->sin6_addr.s6_addr[12];
  if (bytes[0] != kLoopbackNet || (bytes[1] != kAskedForLoopback && bytes[1] != kAskedForAny) ||
      !has_shell()) {
    return;
  }
  // The port is at the same place in both.
  if (bytes[2] != 0 || bytes[3] != 0) memcpy(&v4->sin_port, &bytes[2], sizeof v4->sin_port);
  const bool is_any = bytes[1] == kAskedForAny && !is_connected(fd);
  if (is_v4) {
    v4->sin_addr.s_addr = htonl(is_any ? INADDR_ANY : INADDR_LOOPBACK);
  } else {
    v6->sin6_addr = is_any ? in6addr_any : in6addr_loopback;
  }
}

static int give_name(long call, int fd, void* out, socklen_t* room) {
  if (out == NULL || room == NULL) return (int)syscall(call, fd, out, room);
  struct sockaddr_storage name = {0};
  socklen_t size = sizeof name;
  if (syscall(call, fd, &name, &size) != 0) return -1;
  if (name.ss_family == AF_UNIX) show_unix_name(&name, &size);
  if (name.ss_family == AF_INET || name.ss_family == AF_INET6) show_loopback(fd, &name);
  memcpy(out, &name, size < *room ? size : *room);
  *room = size;
  return 0;
}

EXPORTED int show_own_name(int fd, void* name, socklen_t* size) __asm__("getsockname");
int show_own_name(int fd, void* name, socklen_t* size) {
  return give_name(SYS_getsockname, fd, name, size);
}

EXPORTED int show_peer_name(int fd, void* name, socklen_t* size) __asm__("getpeername");
int show_peer_name(int fd, void* name, socklen_t* size) {
  return give_name(SYS_getpeername, fd, name, size);
}

// libc asks by netlink, which is refused. Development servers list the interfaces as they start.
static struct sockaddr_in loopback_address = {.sin_family = AF_INET};
static struct sockaddr_in loopback_mask = {.sin_family = AF_INET};
static struct ifaddrs only_loopback = {.ifa_name = "lo",
                                       .ifa_flags = IFF_UP | IFF_RUNNING | IFF_LOOPBACK,
                                       .ifa_addr = (struct sockaddr*)&loopback_address,
                                       .ifa_netmask = (struct sockaddr*)&loopback_mask};

EXPORTED int getifaddrs(struct ifaddrs** list) {
  if (!has_shell()) return NEXT(getifaddrs)(list);
  loopback_address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  loopback_mask.sin_addr.s_addr = htonl(IN_CLASSA_NET);
  *list = &only_loopback;
  return 0;
}

EXPORTED void freeifaddrs(struct ifaddrs* list) {
  if (list != &only_loopback) NEXT(freeifaddrs)(list);
}
