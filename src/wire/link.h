#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "sys/packets.h"

namespace stepbox::wire {

// One side's descriptors of a worker. Every worker gets a new link, so that half a message from a
// killed one is never taken for the start of the next.
struct LinkEnds {
  sys::Fd channel;
  sys::Fd control;
  sys::Fd standard_output;
  sys::Fd standard_error;
};

// Both sides of a new link. The host keeps `near`.
struct Link {
  Link();

  LinkEnds near;
  LinkEnds far;
};

// Sends a link with a message of at least one byte. Never blocks. False, with errno set, on
// failure.
bool send_link(int socket, std::span<const std::byte> message, const LinkEnds& link);
bool send_link(int socket, const LinkEnds& link);

// Empty once the peer has gone, or if a descriptor is missing. Neither allocates.
std::optional<LinkEnds> link_in(sys::Packet packet);
// Waits for one.
std::optional<LinkEnds> receive_link(int socket);

}  // namespace stepbox::wire
