#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace stepbox {

enum class Confinement { kRequired, kBestEffort, kOff };

// The part of a policy that a pool fixes for all its sessions.
struct PoolPolicy {
  Confinement confinement = Confinement::kRequired;
  bool network = false;
  // The only variables passed in.
  std::map<std::string, std::string> env{};
  // The code may start processes, which are as confined as it is. See docs/guides/processes.md.
  bool processes = false;
  // In the place of `network`: outgoing TCP to these alone, such as "*.example.org:443". See
  // docs/guides/network.md.
  std::vector<std::string> hosts{};
  // `processes`, with listeners on loopback, background jobs, and a home and a temporary folder
  // outside the workspace. See docs/guides/shell.md.
  bool shell = false;
};

// The part that each session chooses.
struct SessionPolicy {
  // Paths granted beyond the interpreter's libraries and the workspace.
  std::vector<std::string> read{};
  std::vector<std::string> write{};
  // See docs/reference/guards.md. An empty optional allows everything.
  std::optional<std::vector<std::string>> imports{};
  std::optional<std::vector<std::string>> allow{};
  std::vector<std::string> deny{};
};

struct Protection {
  std::string name;
  bool active = false;
  // What gives it, or why it is missing.
  std::string detail;
};

}  // namespace stepbox
