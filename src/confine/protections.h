#pragma once

#include <vector>

#include "confine/confine.h"

namespace stepbox::confine {

// How each mechanism fared: 0, or the errno with which the kernel refused it.
struct Refusals {
  int privileges = 0;
  int landlock = 0;
  int seccomp = 0;
  int listener = 0;
  int namespaces = 0;
};

// Says what holds. Throws Unavailable if the mode requires something that does not.
std::vector<Protection> assess(const Plan& plan, const Refusals& refusals);

}  // namespace stepbox::confine
