#include "confine/grants.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "confine/landlock.h"
#include "confine/route.h"
#include "sys/file_status.h"

namespace stepbox::confine {
namespace {

using landlock::Access;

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

}  // namespace

void add_shared_rules(const Plan& plan, int ruleset) {
  for_each_shared_grant(plan, [&](const std::string& path, Access access) {
    grant_if_there(plan, ruleset, path, access);
  });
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

void add_compiler_rules(const Plan& plan, int ruleset) {
  for (const std::string& path : plan.settings.package_paths) {
    grant_if_there(plan, ruleset, path, Access::kWrite);
  }
}

FileView compiler_view(const Plan& plan) {
  FileView view;
  for (const std::string& path : plan.settings.package_paths) {
    show_if_there(plan, view, path, Access::kWrite);
  }
  return view;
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

}  // namespace stepbox::confine
