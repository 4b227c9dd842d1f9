#pragma once

#include "values/python.h"

#include <string>
#include <vector>

#include "sys/fd.h"

namespace stepbox::worker {

// Once, in the template.
void install_streams();

// After a step. Our own streams hold nothing back, but the code may have put others in their place:
// this flushes them, and warns once of each that would swallow the output of later steps. One
// that was left closed is replaced.
std::vector<std::string> settle_streams();

// These two set descriptor 0 and sys.stdin for one step. Otherwise the descriptor is /dev/null.
// Throws py::Error if `file` is empty, as when the worker had no descriptor to spare for it.
void attach_input(sys::Fd file);
// Drops what the step has left unread.
void detach_input();

}  // namespace stepbox::worker
