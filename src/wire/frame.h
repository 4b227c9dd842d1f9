#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "sys/fd.h"
#include "wire/buffer.h"
#include "wire/record.h"

// A frame is a fixed header, a small record (the head) and bytes that the engine passes on
// unread (the body): source text or encoded values.
namespace stepbox::wire {

enum class FrameType : std::uint32_t;

struct FrameHeader {
  FrameType type{};
  std::uint32_t head_size = 0;
  std::uint64_t body_size = 0;
};

inline constexpr std::uint32_t kMaxHeadSize = 1U << 20;

struct Frame {
  FrameType type{};
  Buffer head;
  Buffer body;

  template <class Message>
  Message as() const {
    if (type != Message::kType) throw Malformed("a message came out of turn");
    return read_record<Message>(head.view());
  }
};

enum class Transfer { kDone, kWouldBlock, kInterrupted, kClosed, kFromStranger };

// Gathers frames from an untrusted stream. Sizes are checked before anything is allocated.
class FrameReader {
 public:
  void set_bounds(std::uint64_t max_head, std::uint64_t max_body) {
    max_head_ = max_head;
    max_body_ = max_body;
  }

  // The next whole frame, if it has arrived. Throws Malformed.
  std::optional<Frame> take();

  // Once take() is empty: put bytes into space(), then commit them.
  std::span<char> space();
  void commit(std::size_t count);

  // Does both with one recv.
  Transfer read_from(int socket, int flags);
  // For a socket with SO_PASSCRED. What any other process has sent is dropped.
  Transfer read_only_from(pid_t sender, int socket, int flags);
  // From a trusted peer: also appends a descriptor that came along, empty if it found no room.
  Transfer read_from(int socket, int flags, std::vector<sys::Fd>& descriptors);

 private:
  bool reads_straight_into_body() const;
  void move_staged(Buffer& to, std::uint64_t full_size);

  std::uint64_t max_head_ = kMaxHeadSize;
  std::uint64_t max_body_ = UINT64_MAX;
  Buffer staged_;
  std::size_t consumed_ = 0;
  std::optional<FrameHeader> header_;
  Frame frame_;
};

using SharedBuffer = std::shared_ptr<const Buffer>;

inline SharedBuffer share(Buffer buffer) {
  return std::make_shared<const Buffer>(std::move(buffer));
}

// Frames that wait to be sent. Large bodies are sent from where they lie.
class FrameWriter {
 public:
  // The body is the concatenation of `parts`.
  template <class Message>
  void add(const Message& message, std::span<const SharedBuffer> parts = {}) {
    Buffer start;
    start.extend(sizeof(FrameHeader));
    write_record(start, message);
    add_encoded(Message::kType, std::move(start), parts);
  }

  template <class Message>
  void add(const Message& message, const SharedBuffer& body) {
    add(message, std::span(&body, body ? 1 : 0));
  }

  // The descriptor arrives no later than the frame that is added next.
  void attach(std::shared_ptr<const sys::Fd> descriptor) {
    attached_.push_back(std::move(descriptor));
  }

  Transfer write_to(int socket, int flags);

  // Blocks until all is sent. False if the peer has gone.
  bool drain_to(int socket);

  std::uint64_t waiting() const { return waiting_; }

 private:
  void add_encoded(FrameType type, Buffer start, std::span<const SharedBuffer> parts);

  std::deque<SharedBuffer> queue_;
  std::vector<std::shared_ptr<const sys::Fd>> attached_;
  std::size_t sent_of_first_ = 0;
  std::uint64_t waiting_ = 0;
};

// Blocks for one frame from a trusted peer. Empty once the peer has gone.
std::optional<Frame> receive_frame(FrameReader& reader, int socket);

}  // namespace stepbox::wire
