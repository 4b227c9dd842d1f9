#pragma once

#include "sys/fd.h"

namespace stepbox::worker {

// Stands in for a pidfd where the kernel has none. The calling process forks, and stays behind as
// the relay: it sends the child each signal whose number comes on a socket, and ends when the child
// has. Only a parent can be sure that a pid is still its child's.
//
// Returns in the child, with the host's end of that socket.
sys::Fd fork_below_relay();

}  // namespace stepbox::worker
