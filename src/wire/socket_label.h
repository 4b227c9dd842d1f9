#pragma once

#include <sys/socket.h>

// The kernel does not tell a confined process which two sockets are a pair. So the shim gives each
// the other's inode number, in an option that has no effect on a Unix socket. This header is C too.
#define STEPBOX_PEER_LABEL SO_MAX_PACING_RATE
