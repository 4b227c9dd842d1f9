#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "sys/fd.h"
#include "wire/notice.h"

// What a checkpoint asks the host for, since confinement lets it neither read /proc nor call tee.
// Nothing here calls malloc, and each gives an empty descriptor, or false, on failure.
namespace stepbox::worker {

// Lifts the soft limit on descriptors for its lifetime, since the code may have reached it.
class DescriptorRoom {
 public:
  DescriptorRoom();
  DescriptorRoom(const DescriptorRoom&) = delete;
  DescriptorRoom& operator=(const DescriptorRoom&) = delete;
  ~DescriptorRoom() { ::setrlimit(RLIMIT_NOFILE, &limit_); }

 private:
  rlimit limit_{};
};

// The code can read from the control socket or shut it, so an answer comes on a socket of its own.
sys::Fd send_with_return_line(const wire::Notice& notice, int first = -1, int second = -1);

// The worker's /proc/PID/maps, and its /proc/PID/fdinfo/FD.
sys::Fd ask_for_memory_map();
sys::Fd ask_for_descriptor_info(int fd);
// Copies what is in one pipe to another, and leaves it there.
bool ask_to_copy_pipe(int from, int to);

// These ask the host only if the worker has no /proc.
//
// The start of the descriptor's link in /proc, such as "anon_inode:[eventfd]".
std::array<char, 32> name_of_descriptor(int fd);
// A new description of the same file, with an offset and locks of its own.
sys::Fd open_again(int fd, int flags);
// Of this process, as the kernel counts them.
std::optional<std::uint64_t> count_other_threads();

// Takes the text up to `end` from `text`, and any number of `end` after it.
std::string_view take_field(std::string_view& text, char end);
// The number that follows `label` and any blanks, or 0.
std::uint64_t number_after(std::string_view line, std::string_view label, int base = 10);

// For a file of /proc.
template <class Visit>
bool for_each_line(int fd, Visit visit) {
  std::array<char, 16384> buffer;  // Longer than any line.
  std::size_t held = 0;
  for (off_t offset = 0;;) {
    const ssize_t size = ::pread(fd, buffer.data() + held, buffer.size() - held, offset);
    if (size <= 0) return size == 0;
    offset += size;
    std::string_view text(buffer.data(), held + static_cast<std::size_t>(size));
    while (text.find('\n') != std::string_view::npos) visit(take_field(text, '\n'));
    std::memmove(buffer.data(), text.data(), held = text.size());
  }
}

}  // namespace stepbox::worker
