#pragma once

#include <linux/filter.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "confine/file_view.h"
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
  // With `processes`: the host gives the code listeners on loopback, and its own part of /proc.
  bool shell = false;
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
  bool without_namespaces = false;
  // The host holds a standby or a child by a pidfd, so without those the gate is left out.
  bool has_pidfds = true;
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
  // Empty unless each worker gets mounts of its own, for Grants::covers or for `view`.
  std::vector<sock_filter> seal;
  // Where mounts guard the files in Landlock's place: the grants that all sessions share.
  std::optional<FileView> view;

  bool guards_files() const { return landlock_abi > 0 || view.has_value(); }
};

struct Prepared {
  sys::Fd ruleset;
  // For the host (see gate.h). Empty where there is no gate. The worker must close its copy.
  sys::Fd listener;
};

// One of the session's own folders, which takes the place of a shared one such as /tmp.
struct Cover {
  std::string target;
  std::string source;
};

// Absolute paths of files or folders. A path that goes through a link in a writable folder grants
// nothing.
struct Grants {
  std::vector<std::string> read;
  std::vector<std::string> write;
  // The workspace and its like. With processes, what is in them can be run too.
  std::vector<std::string> own;
  // Their sources are granted as `own` is. A target that a grant includes stays as it is.
  std::vector<Cover> covers;
};

// Where the code may start processes, a session has a private folder beside its workspace. The code
// has rights in these folders of it, and none in the folder itself, so it cannot replace them. All
// but the first are a shell's.
inline constexpr const char* kRunFolder = "/run";
inline constexpr const char* kHomeFolder = "/home";
inline constexpr const char* kTmpFolder = "/tmp";
inline constexpr const char* kVarTmpFolder = "/var-tmp";

// `own` and `covers` for a session. `private_folder` is empty if it has none.
Grants own_grants(const std::string& workspace, const std::string& private_folder, bool shell);

// In the template, after its preloads: privileges and the big filter. The template must still be
// able to import modules, fork, wait and pass descriptors. Other threads may exist here: only the
// calling thread, which is the one that forks, is confined.
Plan confine_template(Settings settings);

// In a spare worker, after setsid and pidfd_open: the gate, and the rules that all sessions share.
Prepared prepare_worker(const Plan& plan);

// In the worker, once its session is known. Returns the targets that it has covered.
std::vector<std::string> confine_worker(const Plan& plan, sys::Fd ruleset, const Grants& grants);

// In the fork of the template that writes bytecode: it can reach the package paths alone.
void confine_compiler(const Plan& plan);

}  // namespace stepbox::confine
