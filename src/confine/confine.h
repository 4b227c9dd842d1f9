#pragma once

#include <linux/filter.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "stepbox/policy.h"
#include "sys/fd.h"

// Confinement in three stages, so that a new session pays only for the last. Each stage needs a
// process with one thread that has run none of the session's code. A stage that throws leaves the
// process unfit for use.
namespace stepbox::confine {

struct Settings {
  Confinement mode = Confinement::kRequired;
  bool network = false;
  // The code may start processes, and run what is in `library_paths` and in its workspace.
  bool processes = false;
  // In the place of `network`: the code has TCP sockets, which only the host can connect.
  bool has_host_list = false;
  // Readable by every session: the interpreter, its packages, system data. Missing ones are
  // skipped.
  std::vector<std::string> library_paths;
  // Those of them that hold the standard library and the installed packages.
  std::vector<std::string> package_paths;
  // Readable too, but as those of Grants are: the code may be able to put a link in their place.
  std::vector<std::string> certificate_files;
  // How many descriptor numbers a worker needs.
  unsigned least_descriptors = 0;
  // Act as on an older kernel, for tests. An ABI of 0 means no Landlock.
  std::optional<int> landlock_abi_cap;
  bool without_listener = false;
};

// A required protection cannot be had. The text names it and the way on.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What the template found out, and its workers inherit.
struct Plan {
  Settings settings;
  std::vector<Protection> protections;
  int landlock_abi = 0;
  // False where the kernel gives no listener, so that the filter has to forbid every fork.
  bool can_fork = true;
  // True where Landlock is too old to guard truncate(2), so that the filter has to refuse it.
  bool refuses_truncate = false;
  // Compiled once for all workers. Empty where there is no seccomp.
  std::vector<sock_filter> gate;
};

struct Prepared {
  sys::Fd ruleset;
  // For the host (see gate.h). Empty where there is no gate. The worker must close its copy.
  sys::Fd listener;
};

// Absolute paths of files or folders. The workspace is the last of `write`. A path that goes
// through a link in a writable folder grants nothing.
struct Grants {
  std::vector<std::string> read;
  std::vector<std::string> write;
};

// In the template, after its preloads: privileges and the big filter. The template must still be
// able to import modules, fork, wait and pass descriptors. Other threads may exist here: only the
// calling thread, which is the one that forks, is confined.
Plan confine_template(Settings settings);

// In a spare worker, after setsid and pidfd_open: the gate, and the rules that all sessions share.
Prepared prepare_worker(const Plan& plan);

// In the worker, once its session is known.
void confine_worker(const Plan& plan, sys::Fd ruleset, const Grants& grants);

// In the fork of the template that writes bytecode: it can reach the package paths alone.
void confine_compiler(const Plan& plan);

}  // namespace stepbox::confine
