#include "confine/protections.h"

#include <map>
#include <system_error>

#include "confine/kernel.h"

namespace stepbox::confine {
namespace {

constexpr std::string_view kGate = "gate";
constexpr std::string_view kTmp = "tmp";

std::string cause(int error) { return " (" + std::generic_category().message(error) + ")"; }

std::string landlock_advice(int error) {
  if (error == EOPNOTSUPP) {
    return "Landlock is switched off; add it to the kernel's lsm= boot parameter";
  }
  return "Landlock is not available" + cause(error) +
         "; it needs Linux 5.13 or later (on RHEL and its rebuilds, release 9.6), outside gVisor, "
         "and a container profile that allows the landlock_* system calls";
}

std::string seccomp_advice(int error) {
  return "seccomp filters are not available" + cause(error) +
         "; they need a kernel built with CONFIG_SECCOMP_FILTER, and a container profile that "
         "allows the seccomp system call";
}

std::string listener_advice(int error) {
  return "the kernel gives no seccomp listener" + cause(error) +
         ", so rollback, fork() and Limits.threads are unavailable; this happens under another "
         "sandbox that holds the listener, and on WSL2 with mirrored networking";
}

std::string pidfd_advice(int /*error*/) {
  return "the kernel gives no pidfd, so rollback, fork() and Limits.threads are unavailable; that "
         "needs Linux 5.4 or later, outside gVisor";
}

std::string no_namespace(int error) {
  return "the kernel gives no user namespace with mounts" + cause(error) +
         ", as in Docker and on Ubuntu 24.04";
}

std::string namespace_advice(int error) {
  return no_namespace(error) +
         ", so /tmp and /var/tmp are closed to the code; TMPDIR names a private folder all the "
         "same";
}

std::string network_guard(const Settings& given) {
  if (given.shell) {
    return std::string("the host makes each listener and connection, to the session's own ") +
           (given.network         ? "listeners and to every host"
            : given.has_host_list ? "listeners and to listed hosts only"
                                  : "listeners only");
  }
  if (given.has_host_list) return "the host makes each connection, to listed hosts only";
  if (given.network) return "seccomp allows outgoing TCP and UDP only";
  return given.processes ? "seccomp refuses network sockets" : "seccomp refuses sockets";
}

std::string signal_guard(const Plan& plan) {
  const bool scoped = plan.landlock_abi >= kernel::kAbiScopes;
  if (plan.can_fork) return scoped ? "the gate and Landlock" : "the gate";
  return scoped ? "Landlock" : "seccomp, which refuses even the code's signals to itself";
}

std::string name_missing(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "'" : ", '") + name + "'";
  return names.size() == 1 ? "The protection " + list + " is missing: "
                           : "The protections " + list + " are missing: ";
}

std::vector<Protection> describe(const Plan& plan, const Refusals& refusals) {
  const auto row = [&](std::string_view name, int error, std::string given, auto advice) {
    if (plan.settings.mode == Confinement::kOff) {
      return Protection{std::string(name), false, "confinement is off"};
    }
    return Protection{std::string(name), error == 0, error == 0 ? std::move(given) : advice(error)};
  };
  const auto privilege_advice = [](int error) {
    return "capabilities could not be dropped" + cause(error) +
           "; allow the capset and prctl system calls";
  };
  const auto file_advice = [&](int error) {
    return landlock_advice(error) + ". A mount namespace would do in its place, but " +
           no_namespace(refusals.namespaces);
  };
  // Both ways of guarding files leave modes, times and attributes to seccomp.
  const bool lacks_only_seccomp =
      refusals.seccomp != 0 && (refusals.landlock == 0 || refusals.namespaces == 0);
  const auto gate_advice = plan.settings.has_pidfds ? listener_advice : pidfd_advice;
  std::vector<Protection> rows{
      lacks_only_seccomp ? row("files", refusals.seccomp, "", seccomp_advice)
      : plan.view ? row("files", 0, "a mount namespace that holds only the grants", file_advice)
                  : row("files", refusals.landlock,
                        "Landlock ABI " + std::to_string(plan.landlock_abi), file_advice),
      row("network", refusals.seccomp, network_guard(plan.settings), seccomp_advice),
      row("processes", refusals.seccomp,
          plan.settings.processes ? "children are confined and limited with the worker"
                                  : "seccomp refuses new processes and programs",
          seccomp_advice),
      row("signals", refusals.seccomp, signal_guard(plan), seccomp_advice),
      row("syscalls", refusals.seccomp, "a seccomp allow-list", seccomp_advice),
      row("privileges", refusals.privileges, "no capabilities, and no_new_privs", privilege_advice),
      row(kGate, refusals.listener, "the host decides each fork, thread and signal",
          refusals.seccomp == 0 ? gate_advice : seccomp_advice),
  };
  if (plan.settings.shell) {
    rows.push_back(
        refusals.namespaces == 0 && refusals.seccomp != 0
            ? row(kTmp, refusals.seccomp, "", seccomp_advice)
            : row(kTmp, refusals.namespaces,
                  "/tmp and /var/tmp are the session's own, unless a grant includes them",
                  namespace_advice));
  }
  return rows;
}

}  // namespace

std::vector<Protection> assess(const Plan& plan, const Refusals& refusals) {
  std::vector<Protection> protections = describe(plan, refusals);
  if (plan.settings.mode != Confinement::kRequired) return protections;
  // By cause, since one missing mechanism takes several protections with it. Without the gate
  // every fork is refused, and a /tmp that is not private is closed, so the promise still holds.
  std::map<std::string, std::vector<std::string>> names;
  for (const Protection& protection : protections) {
    if (protection.active || protection.name == kGate || protection.name == kTmp) continue;
    names[protection.detail].push_back(protection.name);
  }
  std::string missing;
  for (const auto& [detail, lost] : names) missing += name_missing(lost) + detail + ". ";
  if (missing.empty()) return protections;
  throw Unavailable(missing +
                    "`stepbox doctor` shows what this machine offers. If something else already "
                    "confines this program, Policy(confinement=\"best_effort\") runs with the "
                    "protections that there are.");
}

}  // namespace stepbox::confine
