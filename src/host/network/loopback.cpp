#include "host/network/loopback.h"

#include <netinet/in.h>

#include "wire/loopback.h"

namespace stepbox::host::loopback {
namespace {

constexpr int kTcpBacklog = 512;
constexpr int kPortsToTry = 8;
// Only a full backlog makes a connection wait.
constexpr std::chrono::seconds kBacklogWait{2};
constexpr std::size_t kNetByte = 12;

bool is_any(const Address& address) {
  return address == Address{} || address == Address::parse("0.0.0.0");
}

// A server may have one socket of each family on a port.
std::string name_of_port(bool is_v4, std::uint16_t port) {
  return (is_v4 ? "4:" : "6:") + std::to_string(port);
}

// For a client that has no shim, and so has learnt the real address.
std::string name_of_real(const Endpoint& real) {
  return real.address.text() + ":" + std::to_string(real.port);
}

std::string name_of_both(std::uint16_t port) { return "*:" + std::to_string(port); }

bool turn(const sys::Fd& socket, int level, int option, int value) {
  return ::setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
}

sys::Fd bound_socket(const Endpoint& endpoint, int family, bool shares_port) {
  sys::Fd socket = CallerSocket::make(family, SOCK_STREAM);
  sockaddr_storage address{};
  const socklen_t size = endpoint.write_to(address, family);
  if (!socket || !turn(socket, SOL_SOCKET, SO_REUSEADDR, shares_port ? 1 : 0) ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) {
    return {};
  }
  return socket;
}

// The anchor is bound and never listens. It shares its port with the listener and with nothing
// else, so a connection to it can reach no service that binds every address of the machine.
bool reserve_port(Listeners::Entry& entry) {
  entry.real.port = 0;
  entry.anchor = bound_socket(entry.real, AF_INET, false);
  sockaddr_in chosen{};
  socklen_t size = sizeof chosen;
  if (!entry.anchor ||
      ::getsockname(entry.anchor.get(), reinterpret_cast<sockaddr*>(&chosen), &size) != 0) {
    return false;
  }
  entry.real.port = ntohs(chosen.sin_port);
  return true;
}

sys::Fd listen_beside_anchor(const Listeners::Entry& entry, int family) {
  if (!turn(entry.anchor, SOL_SOCKET, SO_REUSEADDR, 1)) return {};
  sys::Fd socket = bound_socket(entry.real, family, true);
  if (!socket || ::listen(socket.get(), kTcpBacklog) != 0 ||
      !turn(entry.anchor, SOL_SOCKET, SO_REUSEADDR, 0)) {
    return {};
  }
  return socket;
}

}  // namespace

bool is_reserved(const Address& address) {
  const std::uint8_t mark = address.bytes[kNetByte + 1];
  return address.is_v4() && address.bytes[kNetByte] == kLoopbackNet &&
         (mark == kAskedForLoopback || mark == kAskedForAny);
}

bool is_this_machine(const Address& address) {
  return is_any(address) || (address.is_v4() ? address.bytes[kNetByte] == kLoopbackNet
                                             : address == Address::parse("::1"));
}

int bind(const CallerSocket& caller, const Endpoint& asked, int family, Listeners& listeners,
         const CallerTree& tree) {
  if (!is_this_machine(asked.address)) return EADDRNOTAVAIL;
  const bool is_v4 = asked.address.is_v4();
  if (asked.port != 0 && listeners.find(name_of_port(is_v4, asked.port), tree)) return EADDRINUSE;

  const std::uint8_t mark = is_any(asked.address) ? kAskedForAny : kAskedForLoopback;
  Listeners::Entry entry;
  entry.real.address = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, kLoopbackNet, mark,
                         static_cast<std::uint8_t>(asked.port >> 8),
                         static_cast<std::uint8_t>(asked.port)}};
  // The kernel's choice may be a port that the code has asked for by number.
  for (int attempt = 1;; ++attempt) {
    if (!reserve_port(entry)) return errno;
    if (asked.port != 0 || !listeners.has_name(name_of_port(is_v4, entry.real.port))) break;
    if (attempt == kPortsToTry) return EADDRINUSE;
  }
  const std::uint16_t port = asked.port != 0 ? asked.port : entry.real.port;
  entry.names = {name_of_port(is_v4, port), name_of_real(entry.real)};
  if (asked.address == Address{}) entry.names.push_back(name_of_both(port));
  const sys::Fd socket = listen_beside_anchor(entry, family);
  return socket && listeners.add(socket, std::move(entry)) ? caller.replace_with(socket) : errno;
}

std::optional<int> connect(const CallerSocket& caller, const Endpoint& asked, int family,
                           Listeners& listeners, const CallerTree& tree) {
  auto entry =
      listeners.find(is_reserved(asked.address) ? name_of_real(asked)
                                                : name_of_port(asked.address.is_v4(), asked.port),
                     tree);
  if (!entry && !is_reserved(asked.address)) entry = listeners.find(name_of_both(asked.port), tree);
  if (!entry) return std::nullopt;
  // The code gets no socket that is still trying, and could do so after the anchor has gone.
  return caller.connect_within(kBacklogWait, entry->real, family);
}

}  // namespace stepbox::host::loopback
