#include "sys/packets.h"

#include <sys/socket.h>

#include <cstring>

namespace stepbox::sys {
namespace {

constexpr std::size_t kMaxFds = std::tuple_size_v<Descriptors>;

struct alignas(cmsghdr) ControlSpace {
  char bytes[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(kMaxFds * sizeof(int))];
};

SocketPair make_pair(int type) {
  int ends[2];
  check(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends), "make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

}  // namespace

SocketPair make_stream_pair() { return make_pair(SOCK_STREAM); }

void ask_for_senders(int socket) {
  const int on = 1;
  check(::setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on),
        "ask for senders' identities");
}

SocketPair make_packet_pair() {
  SocketPair pair = make_pair(SOCK_SEQPACKET);
  ask_for_senders(pair.near.get());
  return pair;
}

bool send_packet(int socket, std::span<const std::byte> bytes, std::initializer_list<int> fds) {
  return send_with_descriptors(socket, bytes, fds) > 0;
}

ssize_t send_with_descriptors(int socket, std::span<const std::byte> bytes,
                              std::initializer_list<int> fds) {
  int valid[kMaxFds];
  std::size_t count = 0;
  for (const int fd : fds) {
    if (fd >= 0 && count < kMaxFds) valid[count++] = fd;
  }
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlSpace space{};
  if (count > 0) {
    message.msg_control = space.bytes;
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(count * sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), valid, count * sizeof(int));
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool send_descriptors(int socket, std::initializer_list<int> fds) {
  const std::byte filler[1]{};
  return send_packet(socket, filler, fds);
}

Packet receive_interruptibly(int socket, std::span<std::byte> bytes, std::size_t max_fds,
                             int flags) {
  iovec data{bytes.data(), bytes.size()};
  ControlSpace space{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = space.bytes};
  message.msg_controllen = max_fds == 0 ? CMSG_SPACE(sizeof(ucred)) : sizeof space.bytes;
  Packet packet{::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC)};
  if (packet.size < 0) return packet;
  packet.lost_fds = (message.msg_flags & MSG_CTRUNC) != 0;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_type == SCM_CREDENTIALS) {
      ucred sender{};
      std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
      packet.sender = sender.pid;
    } else if (header->cmsg_type == SCM_RIGHTS) {
      for (std::size_t i = 0; CMSG_LEN(i * sizeof(int)) < header->cmsg_len; ++i) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(header) + i * sizeof fd, sizeof fd);
        if (Fd owned(fd); i < kMaxFds) packet.fds[i] = std::move(owned);
      }
    }
  }
  return packet;
}

Packet receive_packet(int socket, std::span<std::byte> bytes, std::size_t max_fds, int flags) {
  for (;;) {
    Packet packet = receive_interruptibly(socket, bytes, max_fds, flags);
    if (packet.size >= 0 || errno != EINTR) return packet;
  }
}

Descriptors receive_descriptors(int socket) {
  std::byte filler[1];
  return receive_packet(socket, filler, kMaxFds).fds;
}

}  // namespace stepbox::sys
