#include "host/session/exchange.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

constexpr auto kPausePeriod = 100ms;
// Further calls wait in the worker.
constexpr std::size_t kMaxOpenCalls = 256;
// About what one item of a value takes as a Python object.
constexpr std::uint64_t kItemSize = 64;
constexpr std::size_t kMaxEarlyWarnings = 10;
// Room for an Opaque's text, however small value_size is.
constexpr std::uint64_t kBodySlack = std::uint64_t{1} << 20;

std::uint64_t body_bound(const Limits& limits) {
  return std::min(limits.value_size.value_or(UINT64_MAX), UINT64_MAX / 2) + kBodySlack;
}

bool has_unread_bytes(const Connection& connection) {
  int queued = 0;
  ::ioctl(connection.channel.get(), SIOCOUTQ, &queued);
  return queued > 0 || connection.writer.waiting() > 0;
}

}  // namespace

Exchange::Exchange(Connection& connection, Monitor& monitor, PendingCalls& pending_calls,
                   const Limits& limits, const Options& options)
    : connection_(connection),
      monitor_(monitor),
      pending_calls_(pending_calls),
      limits_(limits),
      options_(options),
      output_(options.streams != nullptr ? *options.streams : connection.streams, limits.output,
              options.live_output),
      displays_(body_bound(limits), limits.output),
      next_pause_(sys::Clock::now() + kPausePeriod) {
  connection_.reader.set_bounds(wire::kMaxHeadSize, body_bound(limits));
  pending_calls_.begin_step();
}

Event Exchange::next() {
  for (;;) {
    if (auto output = take_output()) return std::move(*output);
    if (done_) return Finished{};
    send_replies();
    if (!call_) call_ = take_frames();
    if (call_) {
      // What was printed before the call is passed on before it.
      output_.recall_buffer();
      if (auto output = take_output()) return std::move(*output);
      return *std::exchange(call_, std::nullopt);
    }
    if (passed_output_limit()) monitor_.stop({Cause::kOutput});
    if (auto output = take_output()) return std::move(*output);
    if (done_) continue;
    if (monitor_.halted()) {
      // A frozen worker may have answered just in time. What it has sent is bounded by the socket.
      if (channel_open_ && read_channel() == wire::Transfer::kDone) continue;
      return Finished{};
    }
    if (!wait()) return Pause{};
  }
}

void Exchange::send_replies() {
  for (const PendingCalls::Settled& settled : pending_calls_.collect()) {
    if (settled.in_this_step) monitor_.tool_ended();
    connection_.writer.add(settled.reply, settled.body);
  }
  if (channel_open_ && connection_.writer.write_to(connection_.channel.get(), MSG_DONTWAIT) ==
                           wire::Transfer::kClosed) {
    give_up_on_channel({Cause::kDied});
  }
}

// Replies that the worker leaves unread, and calls that are still out, take the host's memory.
bool Exchange::may_read_more() const {
  return pending_calls_.open_calls() < kMaxOpenCalls &&
         pending_calls_.open_bytes() <= body_bound(limits_) &&
         connection_.writer.waiting() <= body_bound(limits_);
}

bool Exchange::wait() {
  const sys::Instant now = sys::Clock::now();
  if (now >= next_pause_) {
    next_pause_ = now + kPausePeriod;
    output_.recall_buffer();
    return false;
  }
  const auto channel_events = static_cast<short>((may_read_more() ? POLLIN : 0) |
                                                 (connection_.writer.waiting() > 0 ? POLLOUT : 0));
  std::array<pollfd, 4> watched{{
      {channel_open_ && channel_events != 0 ? connection_.channel.get() : -1, channel_events, 0},
      {output_.descriptor(Stream::kStdout), POLLIN, 0},
      {output_.descriptor(Stream::kStderr), POLLIN, 0},
      {monitor_.wake().fd(), POLLIN, 0},
  }};
  const sys::Instant due =
      std::min({next_pause_, pending_calls_.next_deadline(), output_.next_look()});
  const timespec timeout = sys::to_timespec(std::max(due, now) - now);
  int ready = 0;
  const auto is_ready = [&] { return (ready = ::poll(watched.data(), watched.size(), 0)) != 0; };
  if (!connection_.spinner.wait_for(is_ready)) {
    ready = ::ppoll(watched.data(), watched.size(), &timeout, nullptr);
  }
  if (ready < 0) return false;
  if (watched[3].revents != 0) monitor_.wake().clear();
  if (watched[1].revents != 0) output_.read(Stream::kStdout);
  if (watched[2].revents != 0) output_.read(Stream::kStderr);
  output_.look_at_buffer();
  if ((watched[0].revents & ~POLLOUT) != 0 && read_channel() == wire::Transfer::kClosed) {
    give_up_on_channel({Cause::kDied});
  }
  return true;
}

wire::Transfer Exchange::read_channel() {
  const int channel = connection_.channel.get();
  if (connection_.only_sender == 0) return connection_.reader.read_from(channel, MSG_DONTWAIT);
  const wire::Transfer transfer =
      connection_.reader.read_only_from(connection_.only_sender, channel, MSG_DONTWAIT);
  if (transfer == wire::Transfer::kFromStranger) {
    give_up_on_channel({.cause = Cause::kBrokeProtocol, .detail = "a message of a child process"});
  }
  return transfer;
}

void Exchange::lend_print_buffer() {
  // A worker that leaves replies unread gets no more: each may hold a descriptor in flight.
  if (has_unread_bytes(connection_)) return;
  const auto file = options_.streams == nullptr ? output_.lend_buffer() : nullptr;
  if (file) connection_.writer.attach(file);
  connection_.writer.add(wire::BufferReply{file != nullptr});
  send_replies();
}

std::optional<ToolRequest> Exchange::take_frames() {
  try {
    while (channel_open_ && !done_ && (may_read_more() || monitor_.halted())) {
      auto frame = connection_.reader.take();
      if (!frame) break;
      if (frame->type == wire::FrameType::kDisplay) {
        take_display(*frame);
      } else if (frame->type == wire::FrameType::kWarning) {
        take_warning(frame->as<wire::Warning>());
      } else if (frame->type == wire::FrameType::kUncompiled) {
        if (options_.launcher != nullptr) options_.launcher->order_bytecode(frame->body.view());
      } else if (frame->type == wire::FrameType::kBufferRequest) {
        lend_print_buffer();
      } else if (frame->type == wire::FrameType::kUncaught && options_.is_script) {
        uncaught_ = frame->as<wire::Uncaught>().failure;
      } else if (frame->type == wire::FrameType::kExit && options_.is_script) {
        exit_code_ = frame->as<wire::Exit>().code;
      } else if (frame->type != wire::FrameType::kToolCall) {
        take_answer(std::move(*frame));
      } else if (auto request = take_call(std::move(*frame))) {
        return request;
      }
    }
  } catch (const wire::Malformed& fault) {
    give_up_on_channel({.cause = Cause::kBrokeProtocol, .detail = fault.what()});
  }
  return std::nullopt;
}

void Exchange::take_answer(wire::Frame frame) {
  auto done = frame.as<wire::Done>();
  if (done.serial != ++connection_.answers) throw wire::Malformed("an answer came out of turn");
  done_ = std::move(done);
  value_ = std::move(frame.body);
}

std::optional<ToolRequest> Exchange::take_call(wire::Frame frame) {
  auto call = frame.as<wire::ToolCall>();
  if (limits_.tool_calls && ++calls_ > *limits_.tool_calls) monitor_.stop({Cause::kToolCalls});
  // Once a stop is decided, the step has no more effects on the host.
  const bool known =
      options_.tools != nullptr && (options_.tools->contains(call.name) || names_method(call.name));
  if (!known || !monitor_.tool_started()) {
    const std::string_view reason =
        known ? "the step is being stopped" : "this tool is no longer available";
    // A step that is being stopped must stay at its line until the stop arrives.
    if (!known || call.concurrent) {
      connection_.writer.add(wire::ToolReply{call.id, wire::ToolOutcome::kFailed},
                             wire::share(wire::Buffer(reason)));
    }
    return std::nullopt;
  }
  const bool detached = call.concurrent || limits_.tool_timeout.has_value();
  // Many such calls are out at once, so their arguments count as they will be when decoded.
  const std::uint64_t items = detached ? wire::count_items(frame.body.view()) : 0;
  const std::uint64_t ticket =
      pending_calls_.open(call, frame.body.size() + items * kItemSize, limits_.tool_timeout);
  return ToolRequest{ticket, std::move(call.name), std::move(frame.body), detached};
}

void Exchange::take_display(const wire::Frame& frame) {
  const auto message = frame.as<wire::Display>();
  output_.read_waiting();
  const Display* kept =
      displays_.take(message, frame.body.view(), output_.standard_output().characters());
  if (options_.live_displays && kept != nullptr && !kept->forms.empty()) output_.pass_on(*kept);
  if (message.reply_id != 0) connection_.writer.add(wire::ToolReply{message.reply_id});
}

void Exchange::take_warning(const wire::Warning& warning) {
  if (warnings_.size() == kMaxEarlyWarnings) throw wire::Malformed("too many warnings");
  warnings_.push_back({"worker", valid_utf8(warning.text)});
}

void Exchange::give_up_on_channel(Stop stop) {
  channel_open_ = false;
  if (!options_.is_script || stop.cause != Cause::kDied) monitor_.stop(std::move(stop));
}

void Exchange::fill(Outcome& outcome) {
  outcome.warnings = std::move(warnings_);
  output_.fill(outcome.report, outcome.warnings);
  displays_.fill(outcome.report, output_.standard_output(), outcome.warnings);
}

}  // namespace stepbox::host
