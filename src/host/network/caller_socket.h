#pragma once

#include <optional>
#include <string>

#include "confine/gate.h"
#include "host/network/address.h"
#include "sys/clock.h"
#include "sys/fd.h"

namespace stepbox::host {

// The descriptor that a waiting connect(), bind() or listen() names. The host cannot act on that
// socket without pidfd_getfd, which containers refuse, so it puts one of its own in its place.
// Whatever the code does to the descriptor meanwhile, that is no more than dup2 of a socket that it
// may have.
class CallerSocket {
 public:
  // Empty, with errno set, if the descriptor is no socket.
  static std::optional<CallerSocket> find(int listener, const confine::GateRequest& request);
  // A socket of the host's that never blocks. One of IPv6 takes IPv4 addresses too.
  static sys::Fd make(int family, int type);

  pid_t thread() const { return request_.caller; }
  // If not, the thread id, and so all that was read by it, may have been a stranger's.
  bool is_still_waiting() const { return confine::is_still_waiting(listener_, request_); }
  std::uint64_t inode() const { return inode_; }
  // As the kernel names it, such as "TCP" or "UDPv6". Empty if it does not.
  std::string protocol() const;

  // These return an errno, or 0. The new socket blocks if the caller's did.
  int replace_with(const sys::Fd& socket) const;
  // It waits for the other side only if the caller's socket is a blocking one.
  int connect(const Endpoint& endpoint, int family, int type = SOCK_STREAM) const;
  int connect_within(sys::Duration patience, const Endpoint& endpoint, int family) const;

 private:
  CallerSocket(int listener, const confine::GateRequest& request, unsigned long flags,
               std::uint64_t inode)
      : listener_(listener), request_(request), flags_(flags), inode_(inode) {}

  int await_connection(const sys::Fd& socket, sys::Duration patience) const;

  int listener_;
  confine::GateRequest request_;
  // As open() takes them.
  unsigned long flags_;
  std::uint64_t inode_;
};

}  // namespace stepbox::host
