#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "sys/fd.h"

// Unix sockets that carry descriptors and the sender's identity.
namespace stepbox::sys {

struct SocketPair {
  Fd near;
  Fd far;
};

SocketPair make_stream_pair();

// From now on, the kernel names the sender of all that `socket` receives.
void ask_for_senders(int socket);

// Keeps message boundaries. The kernel names the sender of each message that `near` receives.
SocketPair make_packet_pair();

// Never blocks. Negative descriptors are left out. False, with errno set, if nothing was sent.
bool send_packet(int socket, std::span<const std::byte> bytes, std::initializer_list<int> fds);

// The same on a stream, which may take only part of the bytes. Returns what sendmsg does.
ssize_t send_with_descriptors(int socket, std::span<const std::byte> bytes,
                              std::initializer_list<int> fds);

// For a message that is nothing but its descriptors.
bool send_descriptors(int socket, std::initializer_list<int> fds);

// The most that one message carries.
using Descriptors = std::array<Fd, 4>;

struct Packet {
  ssize_t size = -1;  // As from recv: 0 at the end, -1 with errno set.
  pid_t sender = 0;
  Descriptors fds;
  bool lost_fds = false;  // More were sent than fitted, in the message or in our table.
};

// With `max_fds` of 0 the kernel discards any descriptors, so none can be forced on us.
// It does not allocate: in a standby, a parked thread may hold malloc's lock.
Packet receive_packet(int socket, std::span<std::byte> bytes, std::size_t max_fds, int flags = 0);
// The same, but a signal ends the wait.
Packet receive_interruptibly(int socket, std::span<std::byte> bytes, std::size_t max_fds,
                             int flags);

// Waits for a message from send_descriptors. Empty once the peer has gone.
Descriptors receive_descriptors(int socket);

}  // namespace stepbox::sys
