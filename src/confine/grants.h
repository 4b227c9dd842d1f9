#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "confine/confine.h"
#include "confine/mounts.h"

// Turns grants into Landlock's rules or, where there is no Landlock, into a FileView.
namespace stepbox::confine {

// What all sessions may use.
void add_shared_rules(const Plan& plan, int ruleset);
FileView shared_view(const Plan& plan);

// What the process that writes bytecode may use.
void add_compiler_rules(const Plan& plan, int ruleset);
FileView compiler_view(const Plan& plan);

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

// What one session may use.
Granted add_rules(const Plan& plan, int ruleset, const Grants& grants);
// Returns the targets that it has covered.
std::vector<std::string> mount_covers(const Plan& plan, Granted& granted);

}  // namespace stepbox::confine
