#include "worker/runtime/checkpoint/copy_ahead.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstring>

#include "sys/fd.h"
#include "wire/copy_ahead.h"

namespace stepbox::worker {
namespace {

// Older headers lack these. Older kernels (5.14, 6.1) refuse them, which costs only speed.
constexpr int kPopulateWrite = 23;
constexpr int kCollapse = 25;

// A host that sends steps back to back has sent the next one by then.
constexpr int kPauseMilliseconds = 3;
constexpr std::size_t kSmallestMapping = std::size_t{4} << 20;
// A block is copied in this many pauses after the last change that was seen in it.
constexpr std::uint32_t kRecentPauses = 3;

// The kernel's record of dirty pages would count our own copies as writes. So a block counts as
// written when its fingerprint, of one word from each page, has changed.
struct Block {
  std::uint64_t fingerprint = 0;
  std::uint32_t pauses_left = 0;
};

// By address. Blocks that meet in one place seem to change, which costs only a needless copy.
std::array<Block, 16384> blocks;

Block& record_of(Pages block) {
  const auto address = reinterpret_cast<std::uintptr_t>(block.data());
  return blocks[(address / kBlockSize * 2 + (address % kBlockSize == 0 ? 0 : 1)) % blocks.size()];
}

struct BlockContents {
  std::uint64_t fingerprint = 0;
  // A blank page may be the kernel's shared one, and a copy of that would count as the session's.
  std::array<bool, kBlockSize / 4096> has_data{};
  std::size_t bytes = 0;
};

[[gnu::no_sanitize_address]] void read_block(Pages block, BlockContents& contents) {
  for_each_resident_page(block, [&](Pages page) {
    const auto index = static_cast<std::size_t>(page.data() - block.data()) / page.size();
    // The place moves from page to page, to meet every column of a table.
    std::uint64_t word = 0;
    std::memcpy(&word, page.data() + index * 37 * sizeof word % page.size(), sizeof word);
    contents.fingerprint =
        (contents.fingerprint ^ word ^ (contents.fingerprint >> 29)) * 0x9e3779b97f4a7c15;
    if (word == 0 && is_blank(page)) return;
    contents.has_data[index] = true;
    contents.bytes += page.size();
  });
}

class Copier {
 public:
  void copy(Pages block, const BlockContents& contents) {
    if (contents.bytes > budget_) return;
    budget_ -= contents.bytes;
    const std::size_t size = page_size();
    if (contents.bytes == kBlockSize && can_collapse_) {
      // The first write splits a shared huge page. Gathering the parts into a new one copies them
      // several times faster than a fault for each, and leaves the step its huge page.
      ::madvise(block.data(), size, kPopulateWrite);
      can_collapse_ = ::madvise(block.data(), block.size(), kCollapse) == 0 || errno != ENOMEM;
    }
    for (std::size_t first = 0, end = 0; first < block.size() / size; first = ++end) {
      while (end < block.size() / size && contents.has_data[end]) ++end;
      if (end > first) ::madvise(block.data() + first * size, (end - first) * size, kPopulateWrite);
    }
    ::sched_yield();  // Other sessions' steps come first.
  }

 private:
  std::uint64_t budget_ = wire::kCopyAheadBudget;
  bool can_collapse_ = true;
};

bool is_readable(int fd, int milliseconds) {
  pollfd entry{fd, POLLIN, 0};
  return ::poll(&entry, 1, milliseconds) != 0;
}

// Until `visit` returns false.
template <class Visit>
void read_blocks(const MemoryMap& map, Visit visit) {
  FaultCatcher catcher;
  for (const Mapping& mapping : map) {
    if (!mapping.is_anonymous || !mapping.is_private_data() ||
        mapping.pages.size() < kSmallestMapping) {
      continue;
    }
    const bool goes_on = for_each_block(mapping.pages, [&](Pages block) {
      BlockContents contents;
      catcher.attempt([&] { read_block(block, contents); });
      return visit(block, contents);
    });
    if (!goes_on) return;
  }
}

}  // namespace

bool is_large_enough_to_copy_ahead() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_maxrss) * 1024 >= wire::kCopyAheadThreshold;
}

void note_template_memory() {
  if (!is_large_enough_to_copy_ahead()) return;
  const sys::Fd file(::open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  read_blocks(read_memory_map(file.get()), [](Pages block, const BlockContents& contents) {
    if (contents.bytes > 0) record_of(block).fingerprint = contents.fingerprint;
    return true;
  });
}

void copy_ahead(const MemoryMap& map, int request_fd) {
  if (map.empty() || !is_large_enough_to_copy_ahead() ||
      is_readable(request_fd, kPauseMilliseconds))
    return;
  Copier copier;
  read_blocks(map, [&](Pages block, const BlockContents& contents) {
    if (contents.bytes > 0) {
      Block& record = record_of(block);
      if (record.fingerprint != contents.fingerprint)
        record = {contents.fingerprint, kRecentPauses};
      if (record.pauses_left > 0) {
        --record.pauses_left;
        copier.copy(block, contents);
      }
    }
    return !is_readable(request_fd, 0);
  });
}

}  // namespace stepbox::worker
