// However a stream is cut up, it gives the same frames or the same refusal, within the bounds.
// A record that is read can be written and read again, and put into words.

#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "host/session/explain.h"
#include "host/session/text.h"
#include "sys/packets.h"
#include "target.h"
#include "wire/launch.h"

namespace stepbox::fuzz {
namespace {

constexpr std::uint64_t kMaxHead = 2000;
constexpr std::uint64_t kMaxBody = 40'000;

struct Reading {
  std::vector<wire::Frame> frames;
  bool refused = false;
};

Reading read_in_pieces(std::string_view stream, std::size_t piece) {
  Reading reading;
  wire::FrameReader reader;
  reader.set_bounds(kMaxHead, kMaxBody);
  try {
    while (!stream.empty()) {
      const std::span<char> space = reader.space();
      require(!space.empty(), "the reader always has room");
      const std::size_t count = stream.copy(space.data(), std::min(space.size(), piece));
      reader.commit(count);
      stream.remove_prefix(count);
      while (auto frame = reader.take()) reading.frames.push_back(std::move(*frame));
    }
  } catch (const wire::Malformed&) {
    reading.refused = true;
  }
  return reading;
}

bool same_frame(const wire::Frame& a, const wire::Frame& b) {
  return a.type == b.type && a.head.view() == b.head.view() && a.body.view() == b.body.view();
}

template <class Message>
std::string written(const Message& message) {
  wire::Buffer bytes;
  wire::write_record(bytes, message);
  return std::string(bytes.view());
}

void check_words(host::Draft draft) {
  const Error error = host::explain(std::move(draft), State::kKept, {});
  require(host::valid_utf8(error.text) == error.text, "an error's text is UTF-8");
}

template <class Message>
void check_as(const wire::Frame& frame) {
  if (frame.type != Message::kType) return;
  Message message;
  try {
    message = frame.as<Message>();
  } catch (const wire::Malformed&) {
    return;
  }
  const std::string bytes = written(message);
  require(bytes.size() <= frame.head.size(), "a record is written in its shortest form");
  require(written(wire::read_record<Message>(bytes)) == bytes, "a record survives a round trip");
  if constexpr (std::same_as<Message, wire::Done>) {
    if (message.failure) check_words(host::describe_failure(*message.failure));
  }
}

template <class... Messages>
void check_records(const wire::Frame& frame) {
  (check_as<Messages>(frame), ...);
}

// The monitor takes any datagram of the right size for a notice.
void check_as_notice(std::string_view bytes) {
  wire::Notice notice;
  bytes.copy(reinterpret_cast<char*>(&notice), sizeof notice);
  host::History history;
  history.begin_step(wire::share(wire::Buffer("first\r\n  second\n")));
  const host::Stop stop{.detail = host::describe_death(notice, {}), .position = notice};
  check_words(host::describe_stop(stop, {}, history));
}

template <class Message>
void seed(const Message& message, std::string_view body = "") {
  const sys::SocketPair pair = sys::make_stream_pair();
  wire::FrameWriter writer;
  writer.add(message, wire::share(wire::Buffer(body)));
  std::string bytes(writer.waiting(), '\0');
  require(writer.drain_to(pair.near.get()) &&
              ::recv(pair.far.get(), bytes.data(), bytes.size(), MSG_WAITALL) > 0,
          "a seed can be sent");
  add_seed(bytes);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (seed_folder() == nullptr) return 0;
  seed(wire::Done{}, "\x01");
  seed(wire::Done{.failure = wire::Failure{.type = "KeyError", .message = "'k'", .line = 2},
                  .operations = 300,
                  .warnings = {"one", "two"},
                  .findings = {{"rule", 1, "message", true}}});
  seed(wire::ToolCall{.id = 1, .name = "search"}, "\x82\x80\xa0");
  seed(wire::Display{.forms = {{"text/html", 20'000}}}, std::string(20'000, 'x'));
  seed(wire::TemplateReady{.protections = {{"files", true, "detail"}}});
  seed(wire::Setup{.workspace = "/w", .read = {"/r"}});
  seed(wire::Run{.limits = {.memory = 1 << 30}, .step = 1}, "1 + 1");
  seed(wire::SetVariables{.parts = {{"x", 1}}}, "\x01");
  seed(wire::ToolReply{.id = 1}, "\x01");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view stream = as_text(data, size);
  const Reading whole = read_in_pieces(stream, size);
  const Reading cut = read_in_pieces(stream, 1 + size % 23 + size / 100);
  require(whole.refused == cut.refused && std::ranges::equal(whole.frames, cut.frames, same_frame),
          "the size of the pieces makes no difference");
  for (const wire::Frame& frame : whole.frames) {
    require(frame.head.size() <= kMaxHead && frame.body.size() <= kMaxBody, "the bounds hold");
    check_records<wire::Done, wire::ToolCall, wire::Display, wire::TemplateReady,
                  wire::TemplateSetup, wire::Setup, wire::Run, wire::Check, wire::SetVariables,
                  wire::GetVariable, wire::ToolReply>(frame);
  }
  check_as_notice(stream);
  return 0;
}

}  // namespace stepbox::fuzz
