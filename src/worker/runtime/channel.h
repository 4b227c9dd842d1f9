#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "sys/spinner.h"
#include "wire/script_messages.h"

namespace stepbox::worker {

// The worker's end of the channel, for all its threads. Whichever of them is waiting reads for the
// others. Call what may wait without the GIL. If the host has gone, the process exits.
class Channel {
 public:
  // False in a child of the worker, or once the code has closed the descriptor.
  static bool is_intact();

  // On the main thread.
  wire::Frame next_request();
  bool has_request_within(sys::Duration wait);
  // Returns the id of the reply to await.
  std::uint64_t send_display(wire::Display display, const wire::SharedBuffer& body);
  void send_warning(std::string text);
  void send_uncompiled(const wire::SharedBuffer& path);
  void send_done(wire::Done done, const wire::SharedBuffer& value);
  void send_uncaught(wire::Failure failure);
  void send_exit(std::uint8_t code, wire::Done done);

  // The standard input that came with the current request, if any.
  std::optional<sys::Fd> take_input();
  // The pipes that came with the current command.
  std::vector<sys::Fd> take_output_pipes();
  // The file of an empty print buffer, or none. It waits only briefly, so the GIL may be held.
  sys::Fd borrow_print_buffer();

  // In a promoted standby, whose new link starts afresh. A call that was out is answered with an
  // error, since the host has forgotten it. One that waits for the next step is made then.
  void start_over();

  // The host takes tool calls only from here until Done.
  void open_for_calls();

  // Returns the call's id. A background thread waits here for the next step.
  std::uint64_t send_call(std::string name, bool concurrent, const wire::SharedBuffer& arguments);
  bool is_open_for_calls() const { return open_for_calls_; }

  // Empty after a signal or a short while, so that the caller can look for an interrupt.
  std::optional<wire::Frame> await_reply(std::uint64_t id);
  void forget_call(std::uint64_t id);
  // Those for which await_reply would return at once. Never waits.
  std::vector<std::uint64_t> answered_calls();

 private:
  template <class Message>
  void send(const Message& message, const wire::SharedBuffer& body);
  void take_turn(std::unique_lock<std::mutex>& lock, sys::Spinner& spinner);
  void read_what_has_arrived();
  void route(wire::Frame frame);
  std::uint64_t expect_reply();
  sys::Fd next_descriptor();

  std::mutex send_mutex_;
  std::condition_variable opened_;
  std::atomic<bool> open_for_calls_ = false;
  wire::FrameWriter writer_;
  std::uint64_t answers_ = 0;

  std::mutex receive_mutex_;
  std::condition_variable turn_ended_;
  bool someone_reads_ = false;
  wire::FrameReader reader_;
  sys::Spinner request_spinner_;
  sys::Spinner reply_spinner_;
  std::deque<wire::Frame> requests_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::optional<wire::Frame>> replies_;
  // Touched only by the thread that reads.
  std::vector<sys::Fd> descriptors_;
  std::optional<sys::Fd> input_;
  std::vector<sys::Fd> output_pipes_;
  bool awaits_buffer_ = false;
  sys::Fd buffer_;
};

}  // namespace stepbox::worker
