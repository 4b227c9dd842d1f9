#pragma once

#include <sys/time.h>

#include <array>
#include <cstddef>

#include "worker/runtime/checkpoint/descriptor_table.h"

namespace stepbox::worker {

// The pipes and socket pairs that lead nowhere but to the process itself, or to children that a
// promoted standby will not have. They are made anew, with what was in them. Does not call malloc.
class LocalStreams {
 public:
  // Sets Descriptor::is_remade for each.
  void note(DescriptorTable& table, bool has_children);
  // For any other pipe or socket: it is to come back empty, with its other end closed.
  void note_as_closed(Descriptor& descriptor, const DescriptorTable& table);

  void remake(const DescriptorTable& table) const;

 private:
  struct End {
    // Its place in the table. Negative if this end is closed.
    std::ptrdiff_t index = -1;
    // What waits to be read there, as a part of `unread_`.
    std::size_t start = 0;
    std::size_t size = 0;
    // These are for a socket.
    bool can_receive = true;
    std::array<timeval, 2> timeouts{};
  };

  // For a pipe, the first end reads.
  struct Stream {
    std::array<End, 2> ends;
    int pipe_size = 0;  // 0 for a socket pair.
  };

  bool note_pipe(const DescriptorTable& table, const Descriptor& end, bool has_children);
  bool note_socket(const DescriptorTable& table, const Descriptor& end, bool has_children);
  bool note_pipe_contents(int fd, int pipe_size, End& end);
  bool note_socket_end(int fd, End& end);

  ScratchList<Stream> streams_;
  ScratchList<std::byte> unread_;
};

}  // namespace stepbox::worker
