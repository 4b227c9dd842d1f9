#pragma once

#include "confine/bpf.h"

// The seccomp filters. All are pure functions of the circumstances.
namespace stepbox::confine {

struct Circumstances {
  bool network = false;
  int landlock_abi = 0;
  bool has_listener = true;
  // Has no effect without a listener.
  bool processes = false;
  // In the place of `network`.
  bool has_host_list = false;
  // With `processes`, and with `network` or else `has_host_list`.
  bool shell = false;
  // A worker sets up mounts of its own after it has loaded the gate, and then loads the seal.
  bool has_own_mounts = false;
};

// The allow-list, which the template loads and every worker inherits.
std::vector<Rule> allow_list(const Circumstances& given);
Program template_filter(const Circumstances& given, Arch arch);

// What each worker adds: it gives up what only its set-up needed, and asks the host for the rest.
std::vector<Rule> gate_rules(const Circumstances& given);
Program gate_filter(const Circumstances& given, Arch arch);

// With `has_own_mounts`: takes away what making them needed.
std::vector<Rule> seal_rules();
Program seal_filter(Arch arch);

}  // namespace stepbox::confine
