#include "worker/runtime/checkpoint/host_help.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "sys/packets.h"
#include "worker/runtime/descriptors.h"

namespace stepbox::worker {
namespace {

sys::Fd answer_on(const sys::Fd& line) {
  return std::move(sys::receive_descriptors(line.get())[0]);
}

}  // namespace

DescriptorRoom::DescriptorRoom() {
  ::getrlimit(RLIMIT_NOFILE, &limit_);
  const rlimit lifted{limit_.rlim_max, limit_.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &lifted);
}

sys::Fd send_with_return_line(const wire::Notice& notice, int first, int second) {
  std::array<int, 2> ends{-1, -1};
  // Past the shim, which would label the pair.
  ::syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  const sys::Fd hosts_end(ends[1]);
  sys::send_packet(kControlFd, std::as_bytes(std::span(&notice, 1)),
                   {hosts_end.get(), first, second});
  return sys::Fd(ends[0]);
}

sys::Fd ask_for_memory_map() {
  sys::Fd line = send_with_return_line({wire::NoticeKind::kNeedsMemoryMap});
  // Only if need be, since the code's threads are still running and would see it.
  std::optional<DescriptorRoom> room;
  if (!line) {
    room.emplace();
    line = send_with_return_line({wire::NoticeKind::kNeedsMemoryMap});
  }
  return answer_on(line);
}

sys::Fd ask_for_descriptor_info(int fd) {
  return answer_on(send_with_return_line(
      {wire::NoticeKind::kNeedsDescriptorInfo, static_cast<std::uint32_t>(fd)}));
}

// The host closes the line when it is done.
bool ask_to_copy_pipe(int from, int to) {
  const sys::Fd line = send_with_return_line({wire::NoticeKind::kNeedsPipeCopy}, from, to);
  answer_on(line);
  return static_cast<bool>(line);
}

std::string_view take_field(std::string_view& text, char end) {
  const std::string_view field = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(end, field.size())));
  return field;
}

std::uint64_t number_after(std::string_view line, std::string_view label, int base) {
  const std::size_t at = line.find(label);
  if (at == std::string_view::npos) return 0;
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t", at + label.size())));
  std::uint64_t number = 0;
  std::from_chars(line.data(), line.data() + line.size(), number, base);
  return number;
}

}  // namespace stepbox::worker
