#include "host/session/output_reader.h"

#include <poll.h>
#include <unistd.h>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kPipeSize = std::size_t{64} << 10;
// A thread that prints on and on must not keep a step from ending.
constexpr int kReadsToDrain = 16;

std::size_t index_of(Stream stream) { return static_cast<std::size_t>(stream); }

}  // namespace

OutputReader::OutputReader(const std::array<sys::Fd, 2>& pipes, std::optional<std::uint64_t> limit,
                           bool is_live)
    : pipes_{pipes[0].get(), pipes[1].get()},
      limit_(limit),
      is_live_(is_live),
      captures_{Capture(limit), Capture(limit)} {}

int OutputReader::descriptor(Stream stream) const {
  return stream == Stream::kStdout && buffer_.is_lent() ? -1 : pipes_[index_of(stream)];
}

bool OutputReader::read(Stream stream) {
  std::array<char, kPipeSize> bytes;
  const ssize_t size = ::read(descriptor(stream), bytes.data(), bytes.size());
  if (size == 0) pipes_[index_of(stream)] = -1;
  if (size <= 0) return false;
  add(stream, {bytes.data(), static_cast<std::size_t>(size)});
  return true;
}

void OutputReader::drain(Stream stream) {
  for (int reads = 0; reads < kReadsToDrain && read(stream);) ++reads;
}

void OutputReader::add(Stream stream, std::string_view bytes) {
  pass_on(stream, captures_[index_of(stream)].add(bytes));
}

void OutputReader::pass_on(Stream stream, std::string text) {
  if (is_live_ && !text.empty()) live_.push_back({stream, std::move(text)});
}

void OutputReader::pass_on(const Display& display) {
  live_.push_back({Stream::kStdout, {}, std::make_shared<const Display>(display)});
}

std::shared_ptr<const sys::Fd> OutputReader::lend_buffer() {
  // Requests that come faster than the listener takes the text must not pile it up.
  if (!live_.empty()) return nullptr;
  if (buffer_.is_lent()) {
    add(Stream::kStdout, buffer_.renew());
    return buffer_.file();
  }
  drain(Stream::kStdout);
  return buffer_.lend(descriptor(Stream::kStdout)) ? buffer_.file() : nullptr;
}

void OutputReader::look_at_buffer() {
  if (!buffer_.is_lent()) return;
  const sys::Instant now = sys::Clock::now();
  if (now >= next_look()) add(Stream::kStdout, buffer_.look(now));
}

void OutputReader::recall_buffer() {
  if (buffer_.is_lent()) add(Stream::kStdout, buffer_.recall());
}

std::optional<Output> OutputReader::take_live() {
  if (live_.empty()) return std::nullopt;
  Output output = std::move(live_.front());
  live_.pop_front();
  return output;
}

void OutputReader::read_waiting() {
  recall_buffer();
  std::array<pollfd, 2> pipes{{{pipes_[0], POLLIN, 0}, {pipes_[1], POLLIN, 0}}};
  ::poll(pipes.data(), pipes.size(), 0);
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    if (pipes[index_of(stream)].revents != 0) drain(stream);
  }
}

void OutputReader::fill(Report& report, std::vector<Warning>& warnings) {
  read_waiting();
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    Capture& capture = captures_[index_of(stream)];
    pass_on(stream, capture.flush());
    const bool is_stdout = stream == Stream::kStdout;
    (is_stdout ? report.standard_output : report.standard_error) = capture.take_text();
    if (capture.omitted() > 0) {
      warnings.push_back({"output_cut",
                          std::string(is_stdout ? "stdout" : "stderr") + " was cut to " +
                              format_count(*limit_) +
                              " characters (Limits.output). Print less, or only a summary.",
                          "output"});
    }
  }
}

}  // namespace stepbox::host
