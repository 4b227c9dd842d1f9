#include "worker/runtime/checkpoint/descriptor_table.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <climits>

#include "worker/runtime/descriptors.h"

namespace stepbox::worker {
namespace {

// The kernel's table starts with this many places, and grows by multiples of that.
constexpr int kSmallestTable = 64;
constexpr int kLargestTable = 1 << 24;

// select passes over a number beyond the table, and refuses a closed one within it.
bool has_place_for(int fd) {
  if (::fcntl(fd, F_GETFD) >= 0) return true;
  constexpr int kBits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, 16> small{};
  ScratchList<unsigned long> large;
  const std::size_t words = (fd / kBits) + 1;
  const auto set = words <= small.size() ? std::span(small).first(words) : large.extend(words);
  set.back() = 1UL << (fd % kBits);
  timespec at_once{};
  return ::syscall(SYS_pselect6, fd + 1, set.data(), nullptr, nullptr, &at_once, nullptr) < 0;
}

Descriptor::Kind kind_of(const struct stat& facts, int flags) {
  using enum Descriptor::Kind;
  if ((flags & O_PATH) != 0) return kOther;
  if (is_output_pipe(facts, 0)) return kOutput;
  if (is_output_pipe(facts, 1)) return kError;
  if (S_ISFIFO(facts.st_mode)) return kPipe;
  if (S_ISSOCK(facts.st_mode)) return kSocket;
  if (S_ISREG(facts.st_mode) || S_ISDIR(facts.st_mode)) return kFile;
  return (facts.st_mode & S_IFMT) == 0 ? kEventSource : kOther;
}

// Two descriptors share a description if they share its flags. The one that is flipped for a moment
// has no meaning for that kind.
int find_original(const Descriptor& descriptor, const DescriptorTable& earlier) {
  using enum Descriptor::Kind;
  if (descriptor.kind == kOutput || descriptor.kind == kError || descriptor.kind == kOther)
    return -1;
  const int flipped = descriptor.flags ^ (descriptor.kind == kFile ? O_NONBLOCK : O_APPEND);
  bool is_flipped = false;
  int original = -1;
  for (const Descriptor& other : earlier) {
    if (!other.is_same_inode(descriptor) || other.flags != descriptor.flags) continue;
    if (!std::exchange(is_flipped, true)) ::fcntl(descriptor.fd, F_SETFL, flipped);
    if (::fcntl(other.fd, F_GETFL) != flipped) continue;
    original = other.fd;
    break;
  }
  if (is_flipped) ::fcntl(descriptor.fd, F_SETFL, descriptor.flags);
  return original;
}

void add_descriptor(int fd, DescriptorTable& table) {
  struct stat facts{};
  if (fd == kChannelFd || fd == kControlFd || ::fstat(fd, &facts) != 0) return;
  const int flags = ::fcntl(fd, F_GETFL);
  Descriptor descriptor{fd, kind_of(facts, flags), flags, facts.st_dev, facts.st_ino};
  descriptor.original = find_original(descriptor, table);
  table.push_back(descriptor);
}

}  // namespace

DescriptorTable list_own_descriptors() {
  int end = kSmallestTable;
  while (end < kLargestTable && has_place_for(end)) end *= 2;
  DescriptorTable table;
  std::array<pollfd, kSmallestTable> batch{};
  for (int first = 0; first < end; first += kSmallestTable) {
    for (int i = 0; i < kSmallestTable; ++i) batch[i] = {first + i, 0, 0};
    ::poll(batch.data(), batch.size(), 0);  // Only saves time, so it may fail.
    for (const pollfd& entry : batch) {
      if ((entry.revents & POLLNVAL) == 0) add_descriptor(entry.fd, table);
    }
  }
  return table;
}

void put_in_place(const Descriptor& descriptor, int made) {
  if (made < 0) ::_exit(1);
  replace_descriptor(descriptor.fd, made);
  ::fcntl(descriptor.fd, F_SETFL, descriptor.flags);
}

}  // namespace stepbox::worker
