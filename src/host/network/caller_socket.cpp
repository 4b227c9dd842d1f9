#include "host/network/caller_socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdlib>

#include "sys/open_files.h"
#include "sys/proc_files.h"

namespace stepbox::host {
namespace {

// Only a kill reaches a caller at the gate. The shim never waits there, but a raw system call does.
constexpr std::chrono::seconds kLongestWait{20};
constexpr int kMillisecondsBetweenLooks = 20;

int descriptor_in(const confine::GateRequest& request) {
  return static_cast<int>(request.arguments[0]);
}

sys::Fd start_connecting(const Endpoint& endpoint, int family, int type) {
  sys::Fd socket = CallerSocket::make(family, type);
  sockaddr_storage address{};
  const socklen_t size = endpoint.write_to(address, family);
  if (socket && ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0 &&
      errno != EINPROGRESS) {
    return {};
  }
  return socket;
}

}  // namespace

std::optional<CallerSocket> CallerSocket::find(int listener, const confine::GateRequest& request) {
  const std::string process = "/proc/" + std::to_string(request.caller);
  const std::string number = std::to_string(descriptor_in(request));
  const std::string facts = sys::read_small_file(process + "/fdinfo/" + number);
  constexpr std::string_view kLabel = "flags:";
  const std::size_t label = facts.find(kLabel);
  struct stat status{};
  if (::stat((process + "/fd/" + number).c_str(), &status) != 0) {
    if (errno == ENOENT) errno = EBADF;
    return std::nullopt;
  }
  if (!S_ISSOCK(status.st_mode) || label == std::string::npos) {
    errno = S_ISSOCK(status.st_mode) ? ENOBUFS : ENOTSOCK;
    return std::nullopt;
  }
  return CallerSocket(listener, request, std::strtoul(&facts[label + kLabel.size()], nullptr, 8),
                      status.st_ino);
}

sys::Fd CallerSocket::make(int family, int type) {
  sys::Fd socket(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int off = 0;
  if (socket && family == AF_INET6) {
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  return socket;
}

std::string CallerSocket::protocol() const {
  const std::string path = sys::descriptor_path(request_.caller, descriptor_in(request_));
  std::array<char, 32> name{};
  ::getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1);
  return name.data();
}

int CallerSocket::replace_with(const sys::Fd& socket) const {
  const bool is_replaced = ::fcntl(socket.get(), F_SETFL, flags_ & O_NONBLOCK) == 0 &&
                           confine::replace_descriptor(listener_, request_, descriptor_in(request_),
                                                       socket.get(), (flags_ & O_CLOEXEC) != 0);
  return is_replaced ? 0 : errno;
}

int CallerSocket::connect(const Endpoint& endpoint, int family, int type) const {
  const bool is_stream = type == SOCK_STREAM;
  if (is_stream && (flags_ & O_NONBLOCK) == 0)
    return connect_within(kLongestWait, endpoint, family);
  const sys::Fd socket = start_connecting(endpoint, family, type);
  const int error = socket ? replace_with(socket) : errno;
  return error == 0 && is_stream ? EINPROGRESS : error;
}

int CallerSocket::connect_within(sys::Duration patience, const Endpoint& endpoint,
                                 int family) const {
  const sys::Fd socket = start_connecting(endpoint, family, SOCK_STREAM);
  const int error = socket ? await_connection(socket, patience) : errno;
  return error != 0 ? error : replace_with(socket);
}

int CallerSocket::await_connection(const sys::Fd& socket, sys::Duration patience) const {
  const sys::Instant deadline = sys::Clock::now() + patience;
  pollfd state{socket.get(), POLLOUT, 0};
  while (::poll(&state, 1, kMillisecondsBetweenLooks) <= 0) {
    if (sys::Clock::now() > deadline || !is_still_waiting()) return ETIMEDOUT;
  }
  int error = 0;
  socklen_t size = sizeof error;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace stepbox::host
