#pragma once

#include <sys/types.h>

#include "keeper/host_watch.h"

namespace stepbox::keeper {

// By a signal or a debugger.
bool is_stopped(pid_t pid);

// Stops all that runs below the keeper, until the host answers or dies.
void hold_descendants(const HostWatch& host);

}  // namespace stepbox::keeper
