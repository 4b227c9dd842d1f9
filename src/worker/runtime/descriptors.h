#pragma once

#include <sys/stat.h>

#include <array>
#include <cstddef>

#include "sys/fd.h"
#include "wire/link.h"

namespace stepbox::worker {

// Out of the way of the code's own descriptors, yet within the kernel's first small table.
inline constexpr int kChannelFd = 62;
inline constexpr int kControlFd = 63;

// In a new worker: puts a link in place and closes everything else.
void install_link(wire::LinkEnds link);

// After a step: opens descriptors 0 to 2 again if the code has closed them. The next file that it
// opened would take the number, and get what is printed. True if an output was among them.
bool reopen_standard_descriptors();

// In a promoted standby: takes the new channel and control socket, and notes the new pipes.
void replace_link(const wire::LinkEnds& link);

// `stream` is 0 for stdout and 1 for stderr.
bool is_output_pipe(const struct stat& facts, std::size_t stream);

// Makes `fd` a copy of `with`, and keeps its close-on-exec flag.
void replace_descriptor(int fd, int with);

}  // namespace stepbox::worker
