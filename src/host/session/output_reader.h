#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "host/process/warning.h"
#include "host/session/capture.h"
#include "host/session/print_buffer.h"
#include "stepbox/report.h"

namespace stepbox::host {

struct Output {
  Stream stream;
  std::string text;
  // If it is not null, the code has shown this instead of printing.
  std::shared_ptr<const Display> display{};
};

// Gathers one request's stdout and stderr, from their pipes and from the print buffer.
class OutputReader {
 public:
  // `limit` counts the characters of each stream.
  OutputReader(const std::array<sys::Fd, 2>& pipes, std::optional<std::uint64_t> limit,
               bool is_live);

  // What to poll before read(), or -1.
  int descriptor(Stream stream) const;
  // False if there was nothing.
  bool read(Stream stream);

  // Answers the worker's request for a print buffer: its file, or null.
  std::shared_ptr<const sys::Fd> lend_buffer();
  sys::Instant next_look() const { return buffer_.next_look(); }
  void look_at_buffer();
  // Call it before the thread turns to other work, which a direct write would have to wait for.
  void recall_buffer();

  // All that has been written so far.
  void read_waiting();
  const Capture& standard_output() const { return captures_[0]; }

  bool passed_limit() const { return captures_[0].omitted() > 0 || captures_[1].omitted() > 0; }

  // After the text so far, even if that is not live.
  void pass_on(const Display& display);
  // Live output that is still to be passed on.
  std::optional<Output> take_live();
  // At the request's end, and after any kill: the text, and the warnings about it.
  void fill(Report& report, std::vector<Warning>& warnings);

 private:
  void drain(Stream stream);
  void add(Stream stream, std::string_view bytes);
  void pass_on(Stream stream, std::string text);

  // -1 once a pipe has ended.
  std::array<int, 2> pipes_;
  const std::optional<std::uint64_t> limit_;
  const bool is_live_;
  std::array<Capture, 2> captures_;
  PrintBuffer buffer_;
  std::deque<Output> live_;
};

}  // namespace stepbox::host
