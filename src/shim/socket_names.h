#pragma once

#include <sys/socket.h>

// `fd` has just been bound to `asked`, which getsockname() is to show from now on.
void note_unix_name(int fd, const struct sockaddr* asked, socklen_t size);
