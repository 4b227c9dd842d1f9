#include "worker/runtime/checkpoint/host_help.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "sys/packets.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/state.h"

namespace stepbox::worker {
namespace {

sys::Fd answer_on(const sys::Fd& line) {
  return std::move(sys::receive_descriptors(line.get())[0]);
}

// Empty if there is none.
std::array<char, 32> text_on(const sys::Fd& line) {
  std::array<char, 32> text{};
  sys::receive_packet(line.get(), std::as_writable_bytes(std::span(text).first(text.size() - 1)),
                      0);
  return text;
}

// Makes room only if need be, since the code's threads are still running and would see it.
template <class Read>
auto ask_while_threads_run(wire::NoticeKind kind, Read read_answer) {
  sys::Fd line = send_with_return_line({kind});
  std::optional<DescriptorRoom> room;
  if (!line) {
    room.emplace();
    line = send_with_return_line({kind});
  }
  return read_answer(line);
}

std::array<char, 32> own_descriptor_path(int fd) {
  constexpr std::string_view kFolder = "/proc/self/fd/";
  std::array<char, 32> path{};
  std::to_chars(std::ranges::copy(kFolder, path.data()).out, &path.back(), fd);
  return path;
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
  return ask_while_threads_run(wire::NoticeKind::kNeedsMemoryMap, answer_on);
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

std::array<char, 32> name_of_descriptor(int fd) {
  if (state.hides_files) {
    return text_on(send_with_return_line({wire::NoticeKind::kNeedsDescriptorName}, fd));
  }
  std::array<char, 32> name{};
  std::ignore = ::readlink(own_descriptor_path(fd).data(), name.data(), name.size() - 1);
  return name;
}

sys::Fd open_again(int fd, int flags) {
  if (!state.hides_files) return sys::Fd(::open(own_descriptor_path(fd).data(), flags | O_CLOEXEC));
  if (sys::Fd folder(::openat(fd, ".", flags | O_CLOEXEC)); folder) return folder;
  return answer_on(send_with_return_line(
      {wire::NoticeKind::kNeedsNewDescription, static_cast<std::uint32_t>(flags)}, fd));
}

std::optional<std::uint64_t> count_other_threads() {
  if (state.hides_files) {
    const auto text = ask_while_threads_run(wire::NoticeKind::kNeedsThreadCount, text_on);
    const std::uint64_t threads = number_after(text.data(), "");
    return threads == 0 ? std::nullopt : std::optional(threads - 1);
  }
  // The folder has a link for each thread, and two of its own.
  struct stat tasks{};
  if (::stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink < 3) return std::nullopt;
  return tasks.st_nlink - 3;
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
