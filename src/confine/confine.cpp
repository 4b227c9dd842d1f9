#include "confine/confine.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "confine/kernel.h"
#include "confine/landlock.h"
#include "confine/mounts.h"
#include "confine/privileges.h"
#include "confine/protections.h"
#include "confine/route.h"
#include "confine/rules.h"
#include "confine/seccomp.h"
#include "confine/trial.h"
#include "sys/file_status.h"
#include "sys/proc_files.h"

namespace stepbox::confine {
namespace {

using landlock::Access;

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

// Missing paths are skipped.
void grant_if_there(const Plan& plan, int ruleset, const std::string& path, Access access) {
  if (const sys::Fd target(::open(path.c_str(), O_PATH | O_CLOEXEC)); target) {
    landlock::grant(ruleset, plan.landlock_abi, target, access);
  }
}

// Without processes seccomp refuses to run anything, and libraries must still load.
FileView::Rights rights_for(const Plan& plan, const Route& route, Access access) {
  constexpr unsigned kMemoryDevices = 1;
  constexpr std::array kEndlessDevices{3U, 5U, 7U, 8U, 9U};  // null, zero, full and the random ones
  struct stat facts{};
  const bool is_harmless = ::fstat(route.target.get(), &facts) == 0 && S_ISCHR(facts.st_mode) &&
                           major(facts.st_rdev) == kMemoryDevices &&
                           std::ranges::count(kEndlessDevices, minor(facts.st_rdev)) > 0;
  const bool is_special =
      S_ISCHR(facts.st_mode) || S_ISBLK(facts.st_mode) || S_ISFIFO(facts.st_mode);
  if (is_special && !is_harmless && access == Access::kRead) {
    throw Unavailable("without Landlock, the device or FIFO " + route.real_path +
                      " cannot be granted for reading alone. Grant it for writing");
  }
  return {.writes = access == Access::kWrite,
          .runs = access == Access::kRun || !plan.settings.processes,
          .opens_devices = access == Access::kWrite || is_harmless};
}

// Missing paths are skipped.
void show_if_there(const Plan& plan, FileView& view, const std::string& path, Access access) {
  const Route route = trace_route(path);
  if (route.target) view.add_grant(route, rights_for(plan, route, access));
}

template <class Grant>
void for_each_shared_grant(const Plan& plan, Grant grant) {
  for (const std::string& path : plan.settings.library_paths) {
    grant(path, plan.settings.processes ? Access::kRun : Access::kRead);
  }
  grant("/dev/null", Access::kWrite);
  // A worker has no terminal, so programs that ask for theirs get the true answer.
  if (plan.settings.processes) grant("/dev/tty", Access::kWrite);
}

FileView shared_view(const Plan& plan) {
  FileView view;
  for_each_shared_grant(plan, [&](const std::string& path, Access access) {
    show_if_there(plan, view, path, access);
  });
  // They lead into /proc/self, where the shim stands in.
  for (const char* path : {"/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    const std::string text = sys::read_link(AT_FDCWD, path);
    if (!text.empty()) view.add_link(path, text);
  }
  return view;
}

struct Granted {
  std::optional<FileView> view;
  // With a view: the session's own grants, by their real paths.
  std::map<std::string, sys::Fd> opened;
  std::vector<std::string> paths;
  bool has_root = false;
  // With mounts of its own: each grant, by its path as it was given and by its real one.
  std::vector<mounts::Kept> kept;
  std::vector<std::pair<std::string, sys::Fd>> covers;
};

bool is_plain(const std::string& path) {
  const std::string ended = path + "/";
  return ended.find("/../") == std::string::npos && ended.find("/./") == std::string::npos &&
         ended.find("//") == std::string::npos;
}

sys::Fd copy_of(const sys::Fd& target) {
  return sys::Fd(sys::check(::fcntl(target.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
}

void keep(Granted& granted, const std::string& path, const Route& route, bool is_writable) {
  granted.kept.push_back({route.real_path, copy_of(route.target), is_writable});
  if (path == route.real_path || !is_plain(path)) return;
  granted.kept.push_back({path, copy_of(route.target), is_writable});
}

Granted add_rules(const Plan& plan, int ruleset, const Grants& grants) {
  std::vector<std::string> write_paths = grants.write;
  write_paths.insert(write_paths.end(), grants.own.begin(), grants.own.end());
  const std::size_t first_cover = write_paths.size();
  for (const Cover& cover : grants.covers) write_paths.push_back(cover.source);
  std::vector<Route> write_routes;
  std::vector<std::string> writable;
  for (const std::string& path : write_paths) {
    const Route& route = write_routes.emplace_back(trace_route(path));
    if (route.target) writable.push_back(route.real_path);
  }
  Granted granted{.view = plan.view};
  const auto grant = [&](const std::string& path, const Route& route, Access access) {
    // An earlier worker may have put a link there, to widen the grant, or removed the path.
    if (route.is_steered_from(writable)) return false;
    errno = route.error;
    if (!route.target) sys::fail("grant " + path);
    if (granted.view) {
      granted.view->add_grant(route, rights_for(plan, route, access));
      granted.opened[route.real_path] = copy_of(route.target);
    } else if (!landlock::grant(ruleset, plan.landlock_abi, route.target, access)) {
      sys::fail("grant " + path);
    }
    granted.paths.push_back(path);
    granted.has_root |= route.real_path.empty();
    return !plan.seal.empty() && plan.settings.shell;
  };
  const auto grant_reading = [&](const std::string& path, const Route& route) {
    if (grant(path, route, Access::kRead)) keep(granted, path, route, false);
  };
  for (const std::string& path : grants.read) grant_reading(path, trace_route(path));
  for (const std::string& path : plan.settings.certificate_files) {
    if (const Route route = trace_route(path); route.target) grant_reading(path, route);
  }
  for (std::size_t i = 0; i < write_paths.size(); ++i) {
    const Route& route = write_routes[i];
    if (plan.settings.processes && i >= grants.write.size()) {
      grant(write_paths[i], route, Access::kRun);
    }
    if (!grant(write_paths[i], route, Access::kWrite)) continue;
    if (i < first_cover) {
      keep(granted, write_paths[i], route, true);
    } else {
      granted.covers.emplace_back(grants.covers[i - first_cover].target, copy_of(route.target));
    }
  }
  return granted;
}

// Returns the targets that it has covered.
std::vector<std::string> mount_covers(const Plan& plan, Granted& granted) {
  std::vector<std::string> covered;
  std::vector<std::pair<std::string, sys::Fd>> due;
  for (auto& [target, source] : std::exchange(granted.covers, {})) {
    const Route route = trace_route(target);
    const auto includes_it = [&](const mounts::Kept& grant) {
      return is_within(route.real_path, grant.path);
    };
    // One target may be a link to another.
    const auto hides_it = [&](const auto& other) {
      return is_within(route.real_path, other.first);
    };
    if (!route.target || std::ranges::any_of(granted.kept, includes_it) ||
        std::ranges::any_of(due, hides_it)) {
      continue;
    }
    covered.push_back(target);
    if (granted.view) granted.view->add_grant(route, {true, true, true});
    due.emplace_back(route.real_path, std::move(source));
  }
  if (due.empty()) return covered;
  for (const std::string& path : plan.settings.library_paths) {
    const Route route = trace_route(path);
    const auto hides_it = [&](const auto& cover) {
      return is_within(path, cover.first) || is_within(route.real_path, cover.first);
    };
    if (route.target && std::ranges::any_of(due, hides_it)) keep(granted, path, route, false);
  }
  for (const auto& [target, source] : due) mounts::cover(target, source, granted.kept);
  return covered;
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
    for_each_shared_grant(plan, [&](const std::string& path, Access access) {
      grant_if_there(plan, prepared.ruleset.get(), path, access);
    });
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
    FileView view;
    for (const std::string& path : plan.settings.package_paths) {
      show_if_there(plan, view, path, Access::kWrite);
    }
    mounts::enter_user_namespace();
    mounts::enter_mount_namespace();
    view.enter({});
  }
  if (!plan.seal.empty()) seal(plan);
  if (plan.landlock_abi == 0) return;
  const sys::Fd ruleset = landlock::make_ruleset(plan.landlock_abi, false);
  for (const std::string& path : plan.settings.package_paths) {
    grant_if_there(plan, ruleset.get(), path, Access::kWrite);
  }
  landlock::enforce(ruleset.get());
}

}  // namespace stepbox::confine
