#include "wire/frame.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <new>

#include "sys/packets.h"

namespace stepbox::wire {
namespace {

constexpr std::size_t kStagingSize = std::size_t{16} << 10;

// Below this size, copying a body is cheaper than a second system call.
constexpr std::size_t kSmallBody = std::size_t{32} << 10;

Transfer failure(ssize_t result) {
  if (result < 0 && errno == EINTR) return Transfer::kInterrupted;
  return result < 0 && errno == EAGAIN ? Transfer::kWouldBlock : Transfer::kClosed;
}

}  // namespace

void FrameReader::move_staged(Buffer& to, std::uint64_t full_size) {
  const std::string_view bytes = staged_.view().substr(consumed_, full_size - to.size());
  to.append(bytes);
  consumed_ += bytes.size();
}

std::optional<Frame> FrameReader::take() {
  if (!header_) {
    if (staged_.size() - consumed_ < sizeof(FrameHeader)) return std::nullopt;
    FrameHeader header;
    std::memcpy(&header, staged_.data() + consumed_, sizeof header);
    if (header.head_size > max_head_ || header.body_size > max_body_) {
      throw Malformed("a message is larger than its limit");
    }
    try {
      frame_.body.reserve(header.body_size);
    } catch (const std::bad_alloc&) {
      throw Malformed("a message is larger than the memory there is");
    }
    consumed_ += sizeof header;
    frame_.type = header.type;
    header_ = header;
  }
  move_staged(frame_.head, header_->head_size);
  move_staged(frame_.body, header_->body_size);
  if (frame_.head.size() < header_->head_size || frame_.body.size() < header_->body_size) {
    return std::nullopt;
  }
  header_.reset();
  return std::exchange(frame_, {});
}

bool FrameReader::reads_straight_into_body() const {
  return header_ && frame_.head.size() == header_->head_size && consumed_ == staged_.size() &&
         frame_.body.size() < header_->body_size;
}

std::span<char> FrameReader::space() {
  if (reads_straight_into_body()) {
    return {frame_.body.data() + frame_.body.size(), header_->body_size - frame_.body.size()};
  }
  const std::size_t left = staged_.size() - consumed_;
  staged_.reserve(left + kStagingSize);
  std::memmove(staged_.data(), staged_.data() + consumed_, left);
  staged_.truncate(left);
  consumed_ = 0;
  return {staged_.data() + left, kStagingSize};
}

void FrameReader::commit(std::size_t count) {
  (reads_straight_into_body() ? frame_.body : staged_).extend(count);
}

Transfer FrameReader::read_from(int socket, int flags) {
  const std::span<char> room = space();
  const ssize_t count = ::recv(socket, room.data(), room.size(), flags);
  if (count <= 0) return failure(count);
  commit(static_cast<std::size_t>(count));
  return Transfer::kDone;
}

Transfer FrameReader::read_only_from(pid_t sender, int socket, int flags) {
  const sys::Packet packet =
      sys::receive_interruptibly(socket, std::as_writable_bytes(space()), 0, flags);
  if (packet.size <= 0) return failure(packet.size);
  // What has no sender was sent before the option was set, when the worker had no child yet.
  if (packet.sender != sender && packet.sender != 0) return Transfer::kFromStranger;
  commit(static_cast<std::size_t>(packet.size));
  return Transfer::kDone;
}

Transfer FrameReader::read_from(int socket, int flags, std::vector<sys::Fd>& descriptors) {
  sys::Packet packet =
      sys::receive_interruptibly(socket, std::as_writable_bytes(space()), 1, flags);
  if (packet.size <= 0) return failure(packet.size);
  if (packet.fds[0] || packet.lost_fds) descriptors.push_back(std::move(packet.fds[0]));
  commit(static_cast<std::size_t>(packet.size));
  return Transfer::kDone;
}

void FrameWriter::add_encoded(FrameType type, Buffer start, std::span<const SharedBuffer> parts) {
  FrameHeader header{type, static_cast<std::uint32_t>(start.size() - sizeof(FrameHeader))};
  for (const SharedBuffer& part : parts) header.body_size += part->size();
  std::memcpy(start.data(), &header, sizeof header);
  waiting_ += start.size() + header.body_size;
  for (const SharedBuffer& part : parts) {
    if (part->size() < kSmallBody) {
      start.append(part->view());
      continue;
    }
    if (!start.empty()) queue_.push_back(share(std::exchange(start, {})));
    queue_.push_back(part);
  }
  if (!start.empty()) queue_.push_back(share(std::move(start)));
}

Transfer FrameWriter::write_to(int socket, int flags) {
  while (!queue_.empty()) {
    const std::string_view bytes = queue_.front()->view().substr(sent_of_first_);
    const ssize_t count = attached_.empty()
                              ? ::send(socket, bytes.data(), bytes.size(), flags | MSG_NOSIGNAL)
                              : sys::send_with_descriptors(socket, std::as_bytes(std::span(bytes)),
                                                           {attached_.front()->get()});
    if (count <= 0) return failure(count);
    if (!attached_.empty()) attached_.erase(attached_.begin());
    waiting_ -= static_cast<std::size_t>(count);
    sent_of_first_ += static_cast<std::size_t>(count);
    if (sent_of_first_ == queue_.front()->size()) {
      queue_.pop_front();
      sent_of_first_ = 0;
    }
  }
  return Transfer::kDone;
}

bool FrameWriter::drain_to(int socket) {
  Transfer outcome = Transfer::kInterrupted;
  while (outcome == Transfer::kInterrupted) outcome = write_to(socket, 0);
  return outcome == Transfer::kDone;
}

std::optional<Frame> receive_frame(FrameReader& reader, int socket) {
  for (;;) {
    if (auto frame = reader.take()) return frame;
    if (reader.read_from(socket, 0) == Transfer::kClosed) return std::nullopt;
  }
}

}  // namespace stepbox::wire
