#pragma once

#include "confine/gate.h"
#include "host/process/children.h"

namespace stepbox::host {

// Answers an open that has the mode of sys/proc_mode.h. `process` is the caller's.
//
// Landlock can grant /proc only as a whole. So the host opens the entries of the caller's own tree
// for it. Any other open goes on, and Landlock decides. It can block.
// Only Landlock keeps the code from going on from a folder's descriptor to the host's files.
void open_proc_entry(int listener, const confine::GateRequest& request, pid_t process,
                     Children& tree, bool gives_folders);

}  // namespace stepbox::host
