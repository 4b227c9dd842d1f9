#include "confine/privileges.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "confine/confine.h"
#include "sys/fd.h"

namespace stepbox::confine {
namespace {

constexpr rlim_t kMaxDescriptors = 4096;
// Between the soft and the hard limit, so that code which has used up the rest can still be saved.
constexpr rlim_t kCheckpointDescriptors = 8;

// Lowers the hard limit to `most`, and sets the soft one `reserve` below it.
void set_limit(int resource, rlim_t most, rlim_t reserve = 0) {
  rlimit limit{};
  sys::check(::getrlimit(resource, &limit), "read a resource limit");
  limit.rlim_max = std::min(limit.rlim_max, most);
  limit.rlim_cur = limit.rlim_max - reserve;
  sys::check(::setrlimit(resource, &limit), "set a resource limit");
}

bool keep_capabilities(std::uint32_t kept) {
  // Ends past the last capability, or at once for an ordinary user, who has none to regain.
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
  // The ambient set empties with these.
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (kept != 0 && ::syscall(SYS_capget, &header, sets.data()) != 0) return false;
  kept &= sets[0].permitted;
  sets = {{{.effective = kept, .permitted = kept}}};
  return ::syscall(SYS_capset, &header, sets.data()) == 0;
}

bool forbid_new_privileges() { return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0; }

}  // namespace

bool drop_capabilities() { return keep_capabilities(0); }

bool drop_privileges() { return forbid_new_privileges() && drop_capabilities(); }

bool drop_privileges_for_namespaces() {
  return forbid_new_privileges() && keep_capabilities(1U << CAP_SETFCAP);
}

// One byte is too small for a file, and is the only limit that the kernel heeds for a pipe.
void forbid_core_dumps() { set_limit(RLIMIT_CORE, 1); }

void require_descriptors(unsigned count) {
  rlimit limit{};
  sys::check(::getrlimit(RLIMIT_NOFILE, &limit), "read a resource limit");
  const rlim_t needed = count + kCheckpointDescriptors;
  if (limit.rlim_max < needed) {
    throw Unavailable("The limit on open files is " + std::to_string(limit.rlim_max) +
                      ", and a worker needs at least " + std::to_string(needed) +
                      ". Raise it with ulimit -n.");
  }
  limit.rlim_cur = std::max(limit.rlim_cur, needed);
  sys::check(::setrlimit(RLIMIT_NOFILE, &limit), "set a resource limit");
}

void limit_descriptors() { set_limit(RLIMIT_NOFILE, kMaxDescriptors, kCheckpointDescriptors); }

}  // namespace stepbox::confine
