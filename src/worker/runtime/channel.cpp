#include "worker/runtime/channel.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

#include "sys/event.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

constexpr std::chrono::milliseconds kInterruptCheckPeriod{20};
constexpr std::chrono::milliseconds kBufferWait{50};

// The host has gone, or the code has closed the channel.
[[noreturn]] void leave() {
  send_position(wire::NoticeKind::kChannelLost, 0, 0);
  ::_exit(1);
}

}  // namespace

template <class Message>
void Channel::send(const Message& message, const wire::SharedBuffer& body) {
  writer_.add(message, body);
  if (!writer_.drain_to(kChannelFd)) leave();
}

sys::Fd Channel::next_descriptor() {
  if (descriptors_.empty()) return {};
  sys::Fd first = std::move(descriptors_.front());
  descriptors_.erase(descriptors_.begin());
  return first;
}

void Channel::route(wire::Frame frame) {
  if (frame.type == wire::FrameType::kInput) {
    input_ = next_descriptor();
  } else if (frame.type == wire::FrameType::kOutputPipe) {
    output_pipes_.push_back(next_descriptor());
  } else if (frame.type == wire::FrameType::kBufferReply) {
    sys::Fd file = frame.as<wire::BufferReply>().is_lent ? next_descriptor() : sys::Fd();
    if (std::exchange(awaits_buffer_, false)) buffer_ = std::move(file);
  } else if (frame.type != wire::FrameType::kToolReply) {
    requests_.push_back(std::move(frame));
  } else if (const auto slot = replies_.find(frame.as<wire::ToolReply>().id);
             slot != replies_.end()) {
    slot->second = std::move(frame);
  }
}

void Channel::take_turn(std::unique_lock<std::mutex>& lock, sys::Spinner& spinner) {
  if (someone_reads_) {
    turn_ended_.wait_for(lock, kInterruptCheckPeriod);
    return;
  }
  someone_reads_ = true;
  lock.unlock();
  reader_.set_bounds(UINT32_MAX, UINT64_MAX);
  wire::Transfer transfer = wire::Transfer::kWouldBlock;
  const auto has_read = [&] {
    transfer = reader_.read_from(kChannelFd, MSG_DONTWAIT, descriptors_);
    return transfer != wire::Transfer::kWouldBlock;
  };
  if (!spinner.wait_for(has_read)) transfer = reader_.read_from(kChannelFd, 0, descriptors_);
  if (transfer == wire::Transfer::kClosed) leave();
  lock.lock();
  someone_reads_ = false;
  while (auto frame = reader_.take()) route(std::move(*frame));
  turn_ended_.notify_all();
}

wire::Frame Channel::next_request() {
  std::unique_lock lock(receive_mutex_);
  while (requests_.empty()) take_turn(lock, request_spinner_);
  wire::Frame request = std::move(requests_.front());
  requests_.pop_front();
  return request;
}

bool Channel::has_request_within(sys::Duration wait) {
  const std::lock_guard lock(receive_mutex_);
  return !requests_.empty() || sys::wait_readable(kChannelFd, sys::Clock::now() + wait);
}

std::uint64_t Channel::expect_reply() {
  const std::lock_guard lock(receive_mutex_);
  replies_[++last_id_];
  return last_id_;
}

std::uint64_t Channel::send_display(wire::Display display, const wire::SharedBuffer& body) {
  display.reply_id = expect_reply();
  const std::lock_guard lock(send_mutex_);
  send(display, body);
  return display.reply_id;
}

void Channel::send_warning(std::string text) {
  const std::lock_guard lock(send_mutex_);
  send(wire::Warning{std::move(text)}, nullptr);
}

void Channel::send_uncompiled(const wire::SharedBuffer& path) {
  const std::lock_guard lock(send_mutex_);
  send(wire::Uncompiled{}, path);
}

void Channel::send_done(wire::Done done, const wire::SharedBuffer& value) {
  const std::lock_guard lock(send_mutex_);
  open_for_calls_ = false;
  done.serial = ++answers_;
  send(done, value);
}

void Channel::send_uncaught(wire::Failure failure) {
  const std::lock_guard lock(send_mutex_);
  send(wire::Uncaught{std::move(failure)}, nullptr);
}

void Channel::send_exit(std::uint8_t code, wire::Done done) {
  const std::lock_guard lock(send_mutex_);
  open_for_calls_ = false;
  done.serial = ++answers_;
  writer_.add(wire::Exit{code});
  send(done, nullptr);
}

std::optional<sys::Fd> Channel::take_input() {
  const std::lock_guard lock(receive_mutex_);
  return std::exchange(input_, std::nullopt);
}

std::vector<sys::Fd> Channel::take_output_pipes() {
  const std::lock_guard lock(receive_mutex_);
  return std::exchange(output_pipes_, {});
}

sys::Fd Channel::borrow_print_buffer() {
  const std::lock_guard lock(receive_mutex_);
  // A tool may be holding the host's thread.
  if (!replies_.empty() || someone_reads_ || !is_intact()) return {};
  read_what_has_arrived();
  if (const std::unique_lock sending(send_mutex_, std::try_to_lock); sending && open_for_calls_) {
    send(wire::BufferRequest{}, nullptr);
    awaits_buffer_ = true;
  }
  const sys::Instant deadline = sys::Clock::now() + kBufferWait;
  const auto has_reply = [&] {
    read_what_has_arrived();
    return !awaits_buffer_;
  };
  reply_spinner_.wait_for(has_reply);
  while (!has_reply() && sys::wait_readable(kChannelFd, deadline)) {
  }
  awaits_buffer_ = false;
  return std::move(buffer_);
}

bool Channel::is_intact() {
  struct stat facts{};
  return ::getpid() == state.process.pid && ::fstat(kChannelFd, &facts) == 0 &&
         S_ISSOCK(facts.st_mode);
}

void Channel::start_over() {
  const std::scoped_lock lock(send_mutex_, receive_mutex_);
  answers_ = 0;
  input_.reset();
  if (!someone_reads_) descriptors_.clear();
  for (auto& [id, reply] : replies_) {
    if (reply) continue;
    reply = {.type = wire::FrameType::kToolReply,
             .body = wire::Buffer("the call was lost when the session was rolled back or forked")};
    wire::write_record(reply->head, wire::ToolReply{id, wire::ToolOutcome::kFailed});
  }
  turn_ended_.notify_all();
}

void Channel::open_for_calls() {
  const std::lock_guard lock(send_mutex_);
  open_for_calls_ = true;
  opened_.notify_all();
}

std::uint64_t Channel::send_call(std::string name, bool concurrent,
                                 const wire::SharedBuffer& arguments) {
  std::unique_lock lock(send_mutex_);
  opened_.wait(lock, [&] { return open_for_calls_.load(); });
  const wire::ToolCall call{expect_reply(), std::move(name), concurrent};
  send(call, arguments);
  return call.id;
}

std::optional<wire::Frame> Channel::await_reply(std::uint64_t id) {
  std::unique_lock lock(receive_mutex_);
  if (!replies_.at(id)) take_turn(lock, reply_spinner_);
  if (!replies_.at(id)) return std::nullopt;
  return std::move(replies_.extract(id).mapped());
}

// With `receive_mutex_`.
void Channel::read_what_has_arrived() {
  while (!someone_reads_) {
    const wire::Transfer outcome = reader_.read_from(kChannelFd, MSG_DONTWAIT, descriptors_);
    if (outcome == wire::Transfer::kClosed) leave();
    if (outcome != wire::Transfer::kDone) break;
    while (auto frame = reader_.take()) route(std::move(*frame));
    turn_ended_.notify_all();
  }
}

std::vector<std::uint64_t> Channel::answered_calls() {
  const std::lock_guard lock(receive_mutex_);
  read_what_has_arrived();
  std::vector<std::uint64_t> ids;
  for (const auto& [id, reply] : replies_) {
    if (reply) ids.push_back(id);
  }
  return ids;
}

void Channel::forget_call(std::uint64_t id) {
  const std::lock_guard lock(receive_mutex_);
  replies_.erase(id);
}

}  // namespace stepbox::worker
