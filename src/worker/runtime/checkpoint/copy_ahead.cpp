#include "worker/runtime/checkpoint/copy_ahead.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstring>

#include "sys/fd.h"
#include "sys/scope_exit.h"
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
constexpr std::uint32_t kMostPauses = 24;

rusage usage() {
  rusage figures{};
  ::getrusage(RUSAGE_SELF, &figures);
  return figures;
}

// The kernel's record of dirty pages would count our own copies as writes. So a block counts as
// written when its fingerprint, of one word from each page, has changed.
struct Block {
  std::uint64_t fingerprint = 0;
  std::uint32_t pauses_left = 0;
};

// By address. Blocks that meet in one place seem to change, which costs only a needless copy.
std::array<Block, 16384> blocks;

// Reading a Python object writes its reference count and writes it back, which no fingerprint
// shows. So all blocks are copied after a step whose faults could have covered half of the pages
// that were left shared. A pause then copies at most twice as many more as that step did.
class HiddenWrites {
 public:
  // For how many pauses every block is to be copied from now on. It doubles each time.
  std::uint32_t pauses_for_all() {
    const std::int64_t faults = usage().ru_minflt - faults_before_step_;
    const auto touched =
        static_cast<std::uint64_t>(std::max<std::int64_t>(faults, 0)) * page_size();
    if (bytes_left_shared_ < kSmallestMapping || 2 * touched < bytes_left_shared_) return 0;
    return pauses_ = std::min(2 * pauses_, kMostPauses);
  }
  void note_left_shared(std::uint64_t bytes) { bytes_left_shared_ = bytes; }
  void begin_step() { faults_before_step_ = usage().ru_minflt; }

 private:
  std::int64_t faults_before_step_ = 0;
  std::uint64_t bytes_left_shared_ = 0;
  std::uint32_t pauses_ = kRecentPauses;
} hidden_writes;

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

// False if `visit` has stopped it, by returning false.
template <class Visit>
bool read_blocks(const MemoryMap& map, Visit visit) {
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
    if (!goes_on) return false;
  }
  return true;
}

}  // namespace

bool is_large_enough_to_copy_ahead() {
  return static_cast<std::uint64_t>(usage().ru_maxrss) * 1024 >= wire::kCopyAheadThreshold;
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
  if (map.empty() || !is_large_enough_to_copy_ahead()) return;
  const sys::ScopeExit leave_out_own_faults([] { hidden_writes.begin_step(); });
  if (is_readable(request_fd, kPauseMilliseconds)) return;
  const std::uint32_t pauses_for_all = hidden_writes.pauses_for_all();
  Copier copier;
  std::uint64_t left_shared = 0;
  const bool is_whole = read_blocks(map, [&](Pages block, const BlockContents& contents) {
    if (contents.bytes > 0) {
      Block& record = record_of(block);
      const bool has_changed =
          std::exchange(record.fingerprint, contents.fingerprint) != contents.fingerprint;
      record.pauses_left =
          std::max({record.pauses_left, pauses_for_all, has_changed ? kRecentPauses : 0});
      if (record.pauses_left > 0) {
        --record.pauses_left;
        copier.copy(block, contents);
      } else {
        left_shared += contents.bytes;
      }
    }
    return !is_readable(request_fd, 0);
  });
  if (is_whole) hidden_writes.note_left_shared(left_shared);
}

}  // namespace stepbox::worker
