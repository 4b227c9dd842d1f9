// Under a list of hosts the code has no DNS, so these ask the host for a name's addresses. libc
// still builds each result, from the address as text.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include "wire/lookup.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "shim/hosts.h"
#include "shim/next.h"
#include "wire/failed_call.h"

enum { kMillisecondsWhileBusy = 2 };

static int receive_answer(int fd, struct LookupAnswer* answer) {
  ssize_t size = 0;
  do {
    size = recv(fd, answer, sizeof *answer, 0);
  } while (size < 0 && errno == EINTR);
  if (size != (ssize_t)sizeof *answer || answer->status == kLookupFailed) return EAI_AGAIN;
  if (answer->status == kLookupNoSuchName) return EAI_NONAME;
  if (answer->status == kLookupFound) return 0;
  errno = EPERM;
  return EAI_SYSTEM;
}

// Fails as getaddrinfo does. A refusal is EAI_SYSTEM with EPERM.
static int ask_host(const char* name, const char* service, struct LookupAnswer* answer) {
  const size_t length = strlen(name);
  if (length == 0 || length > kLongestHostName) return EAI_NONAME;
  struct LookupRequest request = {.family = kLookupFamily};
  if (service != NULL) request.port = (uint16_t)strtoul(service, NULL, 10);
  for (size_t i = 0; i < length; ++i) request.name[i] = name[i];
  const socklen_t size = (socklen_t)(offsetof(struct LookupRequest, name) + length);

  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return EAI_SYSTEM;
  int asked = 0;
  while ((asked = connect_at_gate(fd, &request, size)) != 0 && errno == EBUSY) {
    poll(NULL, 0, kMillisecondsWhileBusy);
  }
  const int result = asked == 0 ? receive_answer(fd, answer) : EAI_SYSTEM;
  const int saved = errno;
  close(fd);
  errno = saved;
  return result;
}

static void write_address(const uint8_t* bytes, char text[INET6_ADDRSTRLEN]) {
  static const uint8_t kMapped[12] = {[10] = 0xff, [11] = 0xff};
  const bool is_v4 = memcmp(bytes, kMapped, sizeof kMapped) == 0;
  inet_ntop(is_v4 ? AF_INET : AF_INET6, is_v4 ? bytes + sizeof kMapped : bytes, text,
            INET6_ADDRSTRLEN);
}

EXPORTED int getaddrinfo(const char* name, const char* service, const struct addrinfo* hints,
                         struct addrinfo** result) {
  const __typeof__(&getaddrinfo) libc_getaddrinfo = NEXT(getaddrinfo);
  struct addrinfo numeric = hints != NULL ? *hints : (struct addrinfo){0};
  if (name == NULL || (numeric.ai_flags & AI_NUMERICHOST) != 0 || !has_host_list()) {
    const int error = libc_getaddrinfo(name, service, hints, result);
    const bool is_lookup = name != NULL && *name != 0 && (numeric.ai_flags & AI_NUMERICHOST) == 0;
    if (error != 0 && is_lookup) report_failure(&(struct FailedCall){.action = "dns"}, error);
    return error;
  }
  numeric.ai_flags = (numeric.ai_flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
  int error = libc_getaddrinfo(name, service, &numeric, result);
  if (error != EAI_NONAME) return error;

  struct LookupAnswer answer;
  error = ask_host(name, service, &answer);
  if (error != 0) return error;
  error = EAI_NONAME;
  struct addrinfo* first = NULL;
  struct addrinfo** end = &first;
  for (uint32_t i = 0; i < answer.count; ++i) {
    char text[INET6_ADDRSTRLEN];
    write_address(answer.addresses[i], text);
    struct addrinfo* found = NULL;
    error = libc_getaddrinfo(text, service, &numeric, &found);
    if (error != 0) continue;  // It is of the other family.
    numeric.ai_flags &= ~AI_CANONNAME;
    for (*end = found; *end != NULL;) end = &(*end)->ai_next;
  }
  if (first == NULL) return error;
  *result = first;
  return 0;
}

// POSIX lets any part of a result be freed alone, but promises nothing of results that are joined.
EXPORTED void freeaddrinfo(struct addrinfo* list) {
  const __typeof__(&freeaddrinfo) libc_freeaddrinfo = NEXT(freeaddrinfo);
  while (list != NULL) {
    struct addrinfo* const rest = list->ai_next;
    list->ai_next = NULL;
    libc_freeaddrinfo(list);
    list = rest;
  }
}

// For the older calls, which then give a name's first IPv4 address. Returns an h_errno, or 0.
static int first_v4_address(const char* name, char text[INET_ADDRSTRLEN]) {
  const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  struct addrinfo* found = NULL;
  const int error = getaddrinfo(name, NULL, &hints, &found);
  if (error != 0) return error == EAI_AGAIN ? TRY_AGAIN : HOST_NOT_FOUND;
  inet_ntop(AF_INET, &((const struct sockaddr_in*)found->ai_addr)->sin_addr, text, INET_ADDRSTRLEN);
  freeaddrinfo(found);
  return 0;
}

EXPORTED struct hostent* gethostbyname(const char* name) {
  if (!has_host_list()) return NEXT(gethostbyname)(name);
  char text[INET_ADDRSTRLEN];
  h_errno = first_v4_address(name, text);
  return h_errno == 0 ? NEXT(gethostbyname)(text) : NULL;
}

EXPORTED int gethostbyname_r(const char* name, struct hostent* entry, char* buffer, size_t size,
                             struct hostent** result, int* error) {
  if (!has_host_list()) return NEXT(gethostbyname_r)(name, entry, buffer, size, result, error);
  char text[INET_ADDRSTRLEN];
  *result = NULL;
  h_errno = *error = first_v4_address(name, text);
  return *error == 0 ? NEXT(gethostbyname_r)(text, entry, buffer, size, result, error) : 0;
}
