#include "worker/runtime/checkpoint/open_files.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/file_repairs.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

// Grows with each read and write, but not when data merely arrives or leaves. -1 unless it is TCP.
std::int64_t tcp_traffic(int fd) {
  const auto count = [&]() -> std::int64_t {
    tcp_info info{};
    socklen_t size = sizeof info;
    int unread = 0;
    if (::getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return -1;
    ::ioctl(fd, FIONREAD, &unread);
    return static_cast<std::int64_t>(info.tcpi_bytes_sent - info.tcpi_bytes_retrans +
                                     info.tcpi_notsent_bytes + info.tcpi_bytes_received) -
           unread;
  };
  // Data may arrive between the two questions, which makes the count too low.
  return std::max(count(), count());
}

void name_stream(int fd, std::span<char> name) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  auto* const address = reinterpret_cast<sockaddr*>(&peer);
  const bool is_socket = ::getsockname(fd, address, &size) == 0;
  size = sizeof peer;
  if (is_socket && peer.ss_family != AF_UNIX && ::getpeername(fd, address, &size) == 0) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(peer);
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(peer);
    std::array<char, INET6_ADDRSTRLEN> host{};
    ::inet_ntop(peer.ss_family,
                peer.ss_family == AF_INET ? static_cast<const void*>(&v4.sin_addr) : &v6.sin6_addr,
                host.data(), host.size());
    std::snprintf(name.data(), name.size(), "the socket to %.29s port %d", host.data(),
                  ntohs(v4.sin_port));
    return;
  }
  std::snprintf(name.data(), name.size(), "the %s with descriptor %d",
                is_socket ? "socket" : "pipe", fd);
}

bool is_shared_stream(const Descriptor& descriptor) {
  return !descriptor.is_remade &&
         (descriptor.is(Descriptor::Kind::kPipe) || descriptor.is(Descriptor::Kind::kSocket));
}

void renew_copies_of(const Descriptor& original, const DescriptorTable& table) {
  for (const Descriptor& copy : table) {
    if (copy.original == original.fd) replace_descriptor(copy.fd, original.fd);
  }
}

// Gives it an offset and locks of its own. Where the file cannot be opened again, it stays shared.
void separate(const Descriptor& file, const DescriptorTable& table) {
  const sys::Fd own =
      open_again(file.fd, file.flags & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT));
  if (!own) return;
  replace_descriptor(file.fd, own.get());
  renew_copies_of(file, table);
}

}  // namespace

OpenFiles::OpenFiles() {
  has_all_events_ = events_.note(table_);
  streams_.note(table_, state.has_processes);
  for (Descriptor& descriptor : table_) {
    if (descriptor.is(Descriptor::Kind::kFile)) {
      descriptor.position = ::lseek(descriptor.fd, 0, SEEK_CUR);
      // Or the lock would outlast the worker's closing the file.
      if (locks_.note(descriptor.fd)) separate(descriptor, table_);
    } else if (is_shared_stream(descriptor)) {
      descriptor.position = tcp_traffic(descriptor.fd);
    }
  }
  let_go_of_remade();
}

// The numbers stay taken, by the old channel.
void OpenFiles::let_go_of_remade() const {
  for (const Descriptor& descriptor : table_) {
    if (!descriptor.is_remade) continue;
    replace_descriptor(descriptor.fd, kChannelFd);
    renew_copies_of(descriptor, table_);
  }
}

void OpenFiles::describe(wire::Notice& notice, bool threads_may_wait) const {
  if (!has_all_events_) notice.detail |= wire::kLacksEventSources;
  for (const Descriptor& descriptor : table_) {
    if (!is_shared_stream(descriptor)) continue;
    if (threads_may_wait) notice.detail |= wire::kSharesWakeUps;
    ++notice.depth;
    if (notice.frame_count == wire::Notice::kMaxFrames) continue;
    name_stream(descriptor.fd, notice.frames[notice.frame_count++].function);
  }
}

void OpenFiles::share_nothing() {
  for (Descriptor& descriptor : table_) {
    if (descriptor.is(Descriptor::Kind::kFile)) separate(descriptor, table_);
    if (is_shared_stream(descriptor)) streams_.note_as_closed(descriptor, table_);
  }
  let_go_of_remade();
}

bool OpenFiles::resume(const wire::LinkEnds& link, wire::Promotion reason) const {
  using enum Descriptor::Kind;
  const bool is_fork = reason == wire::Promotion::kFork;
  replace_link(link);  // First, since the host may have to help.
  for (const Descriptor& descriptor : table_) {
    if (descriptor.is(kFile) && is_fork) separate(descriptor, table_);
    if (descriptor.is(kFile) && !is_fork) FileLocks::release(descriptor.fd);
  }
  repair_files(link.control.get());
  streams_.remake(table_);
  events_.remake(table_);
  for (const Descriptor& descriptor : table_) {
    const int fd = descriptor.fd;
    if (descriptor.original >= 0) replace_descriptor(fd, descriptor.original);
    if (descriptor.is(kOutput)) replace_descriptor(fd, link.standard_output.get());
    if (descriptor.is(kError)) replace_descriptor(fd, link.standard_error.get());
    if (descriptor.is(kFile)) ::lseek(fd, descriptor.position, SEEK_SET);
    if (descriptor.is(kFile) || (is_shared_stream(descriptor) && !is_fork)) {
      ::fcntl(fd, F_SETFL, descriptor.flags);
    }
    // The restored state would take the rest of one exchange for the answer to the next.
    if (is_shared_stream(descriptor) && !is_fork && tcp_traffic(fd) != descriptor.position) {
      ::shutdown(fd, SHUT_RDWR);
      while (::recv(fd, nullptr, INT32_MAX, MSG_TRUNC | MSG_DONTWAIT) > 0) {
      }
    }
  }
  events_.register_again();
  return is_fork || locks_.restore();
}

}  // namespace stepbox::worker
