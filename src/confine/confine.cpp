#include "confine/confine.h"

#include <fcntl.h>
#include <unistd.h>

#include "confine/grants.h"
#include "confine/kernel.h"
#include "confine/landlock.h"
#include "confine/mounts.h"
#include "confine/privileges.h"
#include "confine/protections.h"
#include "confine/rules.h"
#include "confine/seccomp.h"
#include "confine/trial.h"
#include "sys/proc_files.h"

namespace stepbox::confine {
namespace {

Circumstances circumstances(const Plan& plan) {
  const Settings& given = plan.settings;
  // A shell without the network is one whose list is empty.
  return {.network = given.network,
          .landlock_abi = plan.landlock_abi,
          .has_listener = plan.can_fork,
          .processes = given.processes,
          .has_host_list = given.has_host_list || (given.shell && !given.network),
          .shell = given.shell,
          .has_own_mounts = !plan.seal.empty()};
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
  plan.can_fork = plan.settings.has_pidfds && !plan.settings.without_listener &&
                  load_filter_with_listener(filter);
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
  plan.seal.clear();
}

// Where workers are to have mounts of their own, they give up the last capability themselves.
void give_up_privileges(Plan& plan, Refusals& refusals) {
  refusals.namespaces = ENOSYS;
  const bool needs_view = plan.landlock_abi == 0;
  if ((plan.settings.shell || needs_view) && !plan.settings.without_namespaces) {
    refusals.namespaces = drop_privileges_for_namespaces()
                              ? mounts::try_out(needs_view ? FileView::try_out : nullptr)
                              : errno;
  }
  if (refusals.namespaces == 0) {
    plan.seal = seal_filter(kNativeArch);
  } else if (!drop_privileges()) {
    refusals.privileges = errno;
  }
}

void seal(const Plan& plan) {
  if (!drop_capabilities()) sys::fail("give up the capabilities of the namespace");
  if (!load_filter(plan.seal)) sys::fail("load the seal");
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

Grants own_grants(const std::string& workspace, const std::string& private_folder, bool shell) {
  Grants grants{.own = {workspace}};
  if (private_folder.empty()) return grants;
  grants.own.push_back(private_folder + kRunFolder);
  if (!shell) return grants;
  grants.own.push_back(private_folder + kHomeFolder);
  grants.covers = {{"/tmp", private_folder + kTmpFolder},
                   {"/var/tmp", private_folder + kVarTmpFolder}};
  return grants;
}

Plan confine_template(Settings settings) {
  Plan plan{.settings = std::move(settings)};
  Refusals refusals;
  forbid_core_dumps();
  require_descriptors(plan.settings.least_descriptors);
  if (plan.settings.mode != Confinement::kOff) {
    limit_descriptors();
    plan.landlock_abi = landlock::usable_abi(plan.settings.landlock_abi_cap);
    if (plan.landlock_abi == 0) refusals.landlock = errno;
    give_up_privileges(plan, refusals);
    load_allow_list(plan, refusals);
    // With no filter there are no mounts, and so no worker would give it up.
    if (refusals.namespaces == 0 && plan.seal.empty() && !drop_capabilities()) {
      refusals.privileges = errno;
    }
    if (plan.landlock_abi == 0 && !plan.seal.empty()) plan.view = shared_view(plan);
  }
  if (plan.settings.processes && !plan.can_fork) {
    throw Unavailable(
        "Policy(processes=True) needs a seccomp listener and pidfds, by which the host keeps track "
        "of child processes, and one is missing here. `stepbox doctor` shows what this machine "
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
    add_shared_rules(plan, prepared.ruleset.get());
  }
  if (!plan.seal.empty()) mounts::enter_user_namespace();
  if (plan.gate.empty()) return prepared;
  if (plan.can_fork) prepared.listener = load_filter_with_listener(plan.gate);
  if (plan.can_fork ? !prepared.listener : !load_filter(plan.gate)) sys::fail("load the gate");
  return prepared;
}

std::vector<std::string> confine_worker(const Plan& plan, sys::Fd ruleset, const Grants& grants) {
  std::vector<std::string> covered;
  if (!plan.guards_files()) return covered;
  if (!plan.seal.empty()) mounts::enter_mount_namespace();
  Granted granted = add_rules(plan, ruleset.get(), grants);
  if (!plan.seal.empty()) {
    covered = mount_covers(plan, granted);
    if (granted.view) granted.view->enter(granted.opened);
    granted.kept.clear();
    granted.opened.clear();
    seal(plan);
  }
  if (!plan.view) landlock::enforce(ruleset.get());
  if (!granted.has_root && !refuses_root_folder()) {
    throw Unavailable(
        "The protection 'files' is missing: the kernel took its rules but ignores them");
  }
  for (const std::string& path : granted.paths) try_grant(path);
  for (const std::string& path : plan.settings.package_paths) try_grant(path);
  return covered;
}

void confine_compiler(const Plan& plan) {
  if (plan.view) {
    const FileView view = compiler_view(plan);
    mounts::enter_user_namespace();
    mounts::enter_mount_namespace();
    view.enter({});
  }
  if (!plan.seal.empty()) seal(plan);
  if (plan.landlock_abi == 0) return;
  const sys::Fd ruleset = landlock::make_ruleset(plan.landlock_abi, false);
  add_compiler_rules(plan, ruleset.get());
  landlock::enforce(ruleset.get());
}

}  // namespace stepbox::confine
