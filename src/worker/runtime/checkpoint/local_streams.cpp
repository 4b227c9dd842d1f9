#include "worker/runtime/checkpoint/local_streams.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/vfs.h>

#include <algorithm>

#include "wire/socket_label.h"
#include "worker/runtime/checkpoint/host_help.h"

namespace stepbox::worker {
namespace {

constexpr std::array kTimeoutOptions{SO_RCVTIMEO, SO_SNDTIMEO};
constexpr int kUsualPipeSize = 65536;

// poll always tells of POLLHUP and POLLERR.
int readiness_of(int fd, short asked = 0) {
  pollfd entry{fd, asked, 0};
  ::poll(&entry, 1, 0);
  return entry.revents;
}

std::size_t unread_size(int fd) {
  int size = 0;
  ::ioctl(fd, FIONREAD, &size);
  return static_cast<std::size_t>(size);
}

template <class Value>
Value socket_option(int fd, int option) {
  Value value{};
  socklen_t size = sizeof value;
  ::getsockopt(fd, SOL_SOCKET, option, &value, &size);
  return value;
}

std::array<sys::Fd, 2> make_stream(int pipe_size) {
  std::array<int, 2> ends{-1, -1};
  if (pipe_size == 0) {
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
  } else if (::pipe2(ends.data(), O_NONBLOCK) == 0 && pipe_size != kUsualPipeSize) {
    ::fcntl(ends[0], F_SETPIPE_SZ, pipe_size);
  }
  return {sys::Fd(ends[0]), sys::Fd(ends[1])};
}

}  // namespace

void LocalStreams::note(DescriptorTable& table, bool has_children) {
  for (const Descriptor& end : table) {
    if (end.is_remade) continue;
    if ((end.is(Descriptor::Kind::kPipe) && note_pipe(table, end, has_children)) ||
        (end.is(Descriptor::Kind::kSocket) && note_socket(table, end, has_children))) {
      for (const End& noted : streams_.end()[-1].ends) {
        if (noted.index >= 0) table.begin()[noted.index].is_remade = true;
      }
    }
  }
}

bool LocalStreams::note_pipe(const DescriptorTable& table, const Descriptor& end,
                             bool has_children) {
  struct statfs system{};
  const bool has_name = ::fstatfs(end.fd, &system) != 0 || system.f_type != PIPEFS_MAGIC;
  Stream stream{.pipe_size = ::fcntl(end.fd, F_GETPIPE_SZ)};
  for (const Descriptor& other : table) {
    if (!other.is(Descriptor::Kind::kPipe) || !other.is_same_inode(end)) continue;
    const int access = other.flags & O_ACCMODE;
    // It was opened again through /proc, or carries packets.
    if (access == O_RDWR || stream.ends[access].index >= 0 || (other.flags & O_DIRECT) != 0) {
      return false;
    }
    stream.ends[access].index = &other - table.begin();
  }
  auto& [reader, writer] = stream.ends;
  const bool has_both = reader.index >= 0 && writer.index >= 0;
  // While the standby held one end of a named pipe, a child would wait in vain for it to close.
  if (has_name && (has_both || !has_children)) return false;
  if (!has_both && !has_children && readiness_of(end.fd) == 0) return false;
  if (reader.index >= 0 &&
      !note_pipe_contents(table.begin()[reader.index].fd, stream.pipe_size, reader)) {
    return false;
  }
  streams_.push_back(stream);
  return true;
}

// From a copy, since a child may be using the pipe.
bool LocalStreams::note_pipe_contents(int fd, int pipe_size, End& end) {
  if (unread_size(fd) == 0) return true;
  const auto [reader, writer] = make_stream(pipe_size);
  if (!reader || !ask_to_copy_pipe(fd, writer.get())) return false;
  end.start = unread_.size();
  end.size = unread_size(reader.get());
  const auto room = unread_.extend(end.size);
  return end.size == 0 ? unread_size(fd) == 0
                       : ::read(reader.get(), room.data(), room.size()) == std::ssize(room);
}

bool LocalStreams::note_socket(const DescriptorTable& table, const Descriptor& end,
                               bool has_children) {
  const auto label_of = [](const Descriptor& socket) {
    return socket_option<std::uint64_t>(socket.fd, STEPBOX_PEER_LABEL);
  };
  const std::uint64_t label = label_of(end);
  if (socket_option<int>(end.fd, SO_DOMAIN) != AF_UNIX ||
      socket_option<int>(end.fd, SO_TYPE) != SOCK_STREAM || label >= UINT32_MAX) {
    return false;
  }
  const Descriptor* peer = std::ranges::find_if(table, [&](const Descriptor& other) {
    return other.is(Descriptor::Kind::kSocket) && other.inode == label &&
           label_of(other) == end.inode;
  });
  Stream stream{{End{&end - table.begin()}}};
  if (peer != table.end()) {
    stream.ends[1].index = peer - table.begin();
    if (!note_socket_end(peer->fd, stream.ends[1])) return false;
  } else if (!has_children && (readiness_of(end.fd) & POLLHUP) == 0) {
    return false;
  }
  if (!note_socket_end(end.fd, stream.ends[0])) return false;
  streams_.push_back(stream);
  return true;
}

// False if descriptors or credentials are on their way too.
bool LocalStreams::note_socket_end(int fd, End& end) {
  end.can_receive = (readiness_of(fd, POLLRDHUP) & POLLRDHUP) == 0;
  for (std::size_t i = 0; i < kTimeoutOptions.size(); ++i) {
    end.timeouts[i] = socket_option<timeval>(fd, kTimeoutOptions[i]);
  }
  end.start = unread_.size();
  end.size = unread_size(fd);
  if (socket_option<int>(fd, SO_PASSCRED) != 0) return false;
  if (end.size == 0) return true;
  iovec room{unread_.extend(end.size).data(), end.size};
  msghdr message{.msg_iov = &room, .msg_iovlen = 1};
  return ::recvmsg(fd, &message, MSG_PEEK | MSG_DONTWAIT) == static_cast<ssize_t>(end.size) &&
         (message.msg_flags & MSG_CTRUNC) == 0;
}

void LocalStreams::note_as_closed(Descriptor& descriptor, const DescriptorTable& table) {
  const bool is_pipe = descriptor.kind == Descriptor::Kind::kPipe;
  Stream stream{.pipe_size = is_pipe ? kUsualPipeSize : 0};
  const bool writes = is_pipe && (descriptor.flags & O_ACCMODE) == O_WRONLY;
  stream.ends[writes ? 1 : 0].index = &descriptor - table.begin();
  streams_.push_back(stream);
  descriptor.is_remade = true;
}

void LocalStreams::remake(const DescriptorTable& table) const {
  for (const Stream& stream : streams_) {
    const std::array<sys::Fd, 2> made = make_stream(stream.pipe_size);
    for (const std::size_t side : {0U, 1U}) {
      const End& end = stream.ends[side];
      if (end.size > 0 && ::write(made[1 - side].get(), unread_.begin() + end.start, end.size) !=
                              static_cast<ssize_t>(end.size)) {
        ::_exit(1);
      }
    }
    for (const std::size_t side : {0U, 1U}) {
      const End& end = stream.ends[side];
      if (end.index < 0) continue;
      put_in_place(table.begin()[end.index], made[side].get());
      if (stream.pipe_size != 0) continue;
      if (!end.can_receive) ::shutdown(made[side].get(), SHUT_RD);
      for (std::size_t i = 0; i < kTimeoutOptions.size(); ++i) {
        ::setsockopt(made[side].get(), SOL_SOCKET, kTimeoutOptions[i], &end.timeouts[i],
                     sizeof(timeval));
      }
    }
  }
}

}  // namespace stepbox::worker
