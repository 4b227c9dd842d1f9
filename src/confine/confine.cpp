#include "confine/confine.h"

#include <fcntl.h>
#include <unistd.h>

#include "confine/kernel.h"
#include "confine/landlock.h"
#include "confine/privileges.h"
#include "confine/protections.h"
#include "confine/route.h"
#include "confine/rules.h"
#include "confine/seccomp.h"
#include "confine/trial.h"
#include "sys/proc_files.h"

namespace stepbox::confine {
namespace {

using landlock::Access;

Circumstances circumstances(const Plan& plan) {
  return {plan.settings.network, plan.landlock_abi, plan.can_fork, plan.settings.processes,
          plan.settings.has_host_list};
}

// An outer sandbox can make a call succeed and do nothing, so each mechanism is tried once.
bool filter_refuses(const Plan& plan) {
  const Syscall refused = plan.settings.processes ? nr::kMemfdCreate : nr::kExecve;
  return ::syscall(refused.native(), nullptr, nullptr, nullptr) < 0 && errno == EPERM;
}
bool refuses_root_folder() {
  return !sys::Fd(::open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) && errno == EACCES;
}

void load_allow_list(Plan& plan, Refusals& refusals) {
  const Program filter = template_filter(circumstances(plan), kNativeArch);
  // Asking for a listener is the only way to learn whether workers will get one. Closing it again
  // frees the place for theirs.
  errno = ENOSYS;
  plan.can_fork = !plan.settings.without_listener && load_filter_with_listener(filter);
  if (!plan.can_fork) refusals.listener = errno;
  const bool loaded = plan.can_fork || load_filter(filter);
  if (loaded && filter_refuses(plan)) {
    plan.gate = gate_filter(circumstances(plan), kNativeArch);
    plan.refuses_truncate = plan.landlock_abi < kernel::kAbiTruncate;
    return;
  }
  refusals.listener = refusals.seccomp = loaded ? ENOSYS : errno;
  // With no filter, nothing stands in a checkpoint's way.
  plan.can_fork = true;
}

// Missing paths are skipped.
void grant_if_there(const Plan& plan, int ruleset, const std::string& path, Access access) {
  if (const sys::Fd target(::open(path.c_str(), O_PATH | O_CLOEXEC)); target) {
    landlock::grant(ruleset, plan.landlock_abi, target, access);
  }
}

struct Granted {
  std::vector<std::string> paths;
  bool has_root = false;
};

Granted add_rules(const Plan& plan, int ruleset, const Grants& grants) {
  std::vector<Route> write_routes;
  std::vector<std::string> writable;
  for (const std::string& path : grants.write) {
    const Route& route = write_routes.emplace_back(trace_route(path));
    if (route.target) writable.push_back(route.real_path);
  }
  Granted granted;
  const auto grant = [&](const std::string& path, const Route& route, Access access) {
    // An earlier worker may have put a link there, to widen the grant, or removed the path.
    if (route.is_steered_from(writable)) return;
    errno = route.error;
    if (!route.target || !landlock::grant(ruleset, plan.landlock_abi, route.target, access)) {
      sys::fail("grant " + path);
    }
    granted.paths.push_back(path);
    granted.has_root |= route.real_path.empty();
  };
  for (const std::string& path : grants.read) grant(path, trace_route(path), Access::kRead);
  for (const std::string& path : plan.settings.certificate_files) {
    if (const Route route = trace_route(path); route.target) grant(path, route, Access::kRead);
  }
  for (std::size_t i = 0; i < grants.write.size(); ++i) {
    grant(grants.write[i], write_routes[i], Access::kWrite);
  }
  if (plan.settings.processes && !grants.write.empty()) {
    grant(grants.write.back(), write_routes.back(), Access::kRun);
  }
  return granted;
}

// Landlock and seccomp bind only the calling thread, and the code could borrow any other.
void require_single_thread() {
  const auto facts = sys::read_facts(::getpid());
  if (!facts) sys::fail("count the worker's threads in /proc");
  if (facts->threads == 1) return;
  throw Unavailable(
      "a module starts a thread after each fork, and that thread could not be confined. Let the "
      "code import the module instead of preloading it");
}

}  // namespace

Plan confine_template(Settings settings) {
  Plan plan{.settings = std::move(settings)};
  Refusals refusals;
  forbid_core_dumps();
  require_descriptors(plan.settings.least_descriptors);
  if (plan.settings.mode != Confinement::kOff) {
    limit_descriptors();
    if (!drop_privileges()) refusals.privileges = errno;
    plan.landlock_abi = landlock::usable_abi(plan.settings.landlock_abi_cap);
    if (plan.landlock_abi == 0) refusals.landlock = errno;
    load_allow_list(plan, refusals);
  }
  if (plan.settings.processes && !plan.can_fork) {
    throw Unavailable(
        "Policy(processes=True) needs a seccomp listener, by which the host keeps track of child "
        "processes, and the kernel gives none here. `stepbox doctor` shows what this machine "
        "offers.");
  }
  if (plan.settings.has_host_list && refusals.listener != 0) {
    throw Unavailable(
        "A list of hosts in Policy.network needs a seccomp listener, by which the host makes each "
        "connection, and the kernel gives none here. `stepbox doctor` shows what this machine "
        "offers.");
  }
  plan.protections = assess(plan, refusals);
  return plan;
}

Prepared prepare_worker(const Plan& plan) {
  Prepared prepared;
  if (plan.settings.mode != Confinement::kOff) require_single_thread();
  if (plan.landlock_abi > 0) {
    prepared.ruleset = landlock::make_ruleset(plan.landlock_abi, plan.settings.network);
    for (const std::string& path : plan.settings.library_paths) {
      grant_if_there(plan, prepared.ruleset.get(), path,
                     plan.settings.processes ? Access::kRun : Access::kRead);
    }
    grant_if_there(plan, prepared.ruleset.get(), "/dev/null", Access::kWrite);
  }
  if (plan.gate.empty()) return prepared;
  if (plan.can_fork) prepared.listener = load_filter_with_listener(plan.gate);
  if (plan.can_fork ? !prepared.listener : !load_filter(plan.gate)) sys::fail("load the gate");
  return prepared;
}

void confine_worker(const Plan& plan, sys::Fd ruleset, const Grants& grants) {
  if (plan.landlock_abi == 0) return;
  const Granted granted = add_rules(plan, ruleset.get(), grants);
  landlock::enforce(ruleset.get());
  if (!granted.has_root && !refuses_root_folder()) {
    throw Unavailable(
        "The protection 'files' is missing: Landlock took its rules but ignores them");
  }
  for (const std::string& path : granted.paths) try_grant(path);
  for (const std::string& path : plan.settings.package_paths) try_grant(path);
}

void confine_compiler(const Plan& plan) {
  if (plan.landlock_abi == 0) return;
  const sys::Fd ruleset = landlock::make_ruleset(plan.landlock_abi, false);
  for (const std::string& path : plan.settings.package_paths) {
    grant_if_there(plan, ruleset.get(), path, Access::kWrite);
  }
  landlock::enforce(ruleset.get());
}

}  // namespace stepbox::confine
