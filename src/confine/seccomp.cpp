#include "confine/seccomp.h"

#include <unistd.h>

#include "confine/kernel.h"

namespace stepbox::confine {
namespace {

int load(const Program& program, unsigned flags) {
  const sock_fprog header{static_cast<unsigned short>(program.size()),
                          const_cast<sock_filter*>(program.data())};
  return static_cast<int>(
      ::syscall(nr::kSeccomp.native(), SECCOMP_SET_MODE_FILTER, flags, &header));
}

}  // namespace

bool load_filter(const Program& program) { return load(program, 0) == 0; }

sys::Fd load_filter_with_listener(const Program& program) {
  // With this flag, a signal cannot withdraw a request that the host has already taken. Without it,
  // and rarely with it before Linux 6.17, a call that the host has made can start over.
  int listener = load(program, kernel::kNewListener | kernel::kWaitKillable);
  if (listener < 0 && errno == EINVAL) listener = load(program, kernel::kNewListener);
  return sys::Fd(listener);
}

}  // namespace stepbox::confine
