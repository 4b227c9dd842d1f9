#include "host/launch/template_client.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "stepbox/report.h"
#include "sys/event.h"
#include "sys/packets.h"
#include "wire/notice.h"
#include "wire/utf8.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

// Generous, since a preload may import gigabytes from a network disk.
constexpr auto kStartDeadline = 300s;
constexpr std::size_t kComplaintSize = 4000;

std::string last_words(int log) {
  const off_t end = ::lseek(log, 0, SEEK_END);
  std::string text(kComplaintSize, '\0');
  const ssize_t size = end < 0 ? ::read(log, text.data(), text.size())
                               : ::pread(log, text.data(), text.size(),
                                         std::max<off_t>(0, end - off_t{kComplaintSize}));
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  return std::string(wire::trimmed(wire::valid_utf8(text)));
}

}  // namespace

TemplateClient::TemplateClient(const Keeper& keeper, const wire::TemplateSetup& setup) {
  const sys::Fd log(sys::check(::memfd_create("stepbox-log", MFD_CLOEXEC), "make a log"));
  {
    auto sockets = sys::make_stream_pair();
    keeper.start_template(sockets.far.get(), log.get());
    socket_ = std::move(sockets.near);
  }
  wire::FrameWriter writer;
  writer.add(setup);
  writer.drain_to(socket_.get());

  if (!sys::wait_readable(socket_.get(), sys::Clock::now() + kStartDeadline)) {
    throw SandboxError("the interpreter was not ready after 300 s. Does a preloaded module hang?");
  }
  wire::FrameReader reader;
  const auto reply = wire::receive_frame(reader, socket_.get());
  if (!reply) {
    const std::string words = last_words(log.get());
    throw SandboxError("the interpreter ended before it was ready" +
                       (words.empty() ? "" : ": " + words));
  }
  facts_ = reply->as<wire::TemplateReady>();
  if (facts_.is_callers_mistake) throw std::invalid_argument(facts_.failure);
  if (!facts_.failure.empty()) throw SandboxError(facts_.failure);
}

TemplateClient::~TemplateClient() { ::shutdown(socket_.get(), SHUT_RDWR); }

std::optional<LinkEnds> TemplateClient::order_worker(std::chrono::milliseconds patience) const {
  wire::Link link;
  while (!wire::send_link(socket_.get(), link.far)) {
    if (errno == ETOOMANYREFS) sys::fail("pass descriptors to the template");
    pollfd room{socket_.get(), POLLOUT, 0};
    if (errno != EAGAIN || ::poll(&room, 1, static_cast<int>(patience.count())) == 0)
      return std::nullopt;
  }
  return std::move(link.near);
}

bool TemplateClient::order_compiler(int orders) const {
  return sys::send_packet(socket_.get(), std::span(&wire::kCompilerOrder, 1), {orders});
}

void TemplateClient::preload_judge() {
  if (has_judge_) return;
  has_judge_ = sys::send_packet(socket_.get(), std::span(&wire::kPreloadJudgeOrder, 1), {});
}

std::optional<FreshWorker> await_worker(LinkEnds link, std::string& complaint) {
  // No code has run in this process yet, so its descriptors can be believed.
  const sys::Instant deadline = sys::Clock::now() + kForkDeadline;
  wire::Notice hello;
  const auto receive = [&] {
    if (!sys::wait_readable(link.control.get(), deadline)) return sys::Packet{};
    sys::Packet packet =
        sys::receive_packet(link.control.get(), std::as_writable_bytes(std::span(&hello, 1)), 2);
    errno = EMFILE;
    if (packet.lost_fds) sys::fail("take over a worker");
    return packet;
  };
  sys::Packet packet = receive();
  if (hello.detail == wire::kIsRelayed && receive().size <= 0) packet.fds = {};
  if (!packet.fds[0] && sys::Clock::now() >= deadline) {
    complaint = "the template did not answer";
    return std::nullopt;
  }
  if (!packet.fds[0]) {
    complaint = last_words(link.standard_error.get());
    return std::nullopt;
  }
  FreshWorker worker{
      {packet.sender, std::move(packet.fds[0])}, std::move(link), std::move(packet.fds[1])};
  if (worker.process.ended()) return std::nullopt;
  return worker;
}

}  // namespace stepbox::host
