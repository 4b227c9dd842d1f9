#pragma once

// An open for reading has no use for a mode, and libc passes none. One that has this mode waits at
// the gate, where the host serves the session's own entries in /proc. The shim passes it after such
// an open has been refused, and the sanitizers' runtimes always do. This header is C too.
#define STEPBOX_PROC_MODE 0660
