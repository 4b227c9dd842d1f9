#pragma once

#include <sys/types.h>

#include <cstdint>

#include "worker/runtime/checkpoint/scratch.h"

namespace stepbox::worker {

struct Descriptor {
  enum class Kind : std::uint8_t {
    kOutput,
    kError,
    kFile,  // Or a folder.
    kPipe,  // With a name or without.
    kSocket,
    kEventSource,  // An epoll, an eventfd, or anything else that has no inode of its own.
    kOther,
  };

  int fd = -1;
  Kind kind = Kind::kOther;
  // Of F_GETFL.
  int flags = 0;
  dev_t device = 0;
  ino_t inode = 0;
  // A lower descriptor that this one is a dup of, or -1. All else is noted of that one.
  int original = -1;
  // It is noted well enough to be made anew, so the standby has let go of the worker's.
  bool is_remade = false;
  // The offset in a file. For a TCP socket, the bytes that the process has written and read.
  std::int64_t position = -1;

  bool is(Kind wanted) const { return kind == wanted && original < 0; }
  bool is_same_inode(const Descriptor& other) const {
    return device == other.device && inode == other.inode;
  }
};

using DescriptorTable = ScratchList<Descriptor>;

// Of this process, but for the channel and the control socket. Does not call malloc.
DescriptorTable list_own_descriptors();

// Makes `descriptor` name what `made` does, with the flags that it had. Exits if that is nothing,
// since to go on would be to compute with a stranger's descriptor.
void put_in_place(const Descriptor& descriptor, int made);

}  // namespace stepbox::worker
