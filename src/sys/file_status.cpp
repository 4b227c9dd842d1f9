#include "sys/file_status.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <ctime>
#include <thread>

#include "sys/lookup_faults.h"

namespace stepbox::sys {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;
constexpr int kLongestTickMilliseconds = 12;

std::int64_t nanoseconds(const statx_timestamp& time) {
  constexpr std::int64_t kLatest = INT64_MAX / kSecond - 1;
  return std::clamp<std::int64_t>(time.tv_sec, -kLatest, kLatest) * kSecond + time.tv_nsec;
}

bool counts_whole_seconds(std::int64_t time) { return time % kSecond == 0; }

}  // namespace

std::optional<FileStatus> status_at(int folder, const char* name, int flags) {
  struct statx facts{};
  constexpr unsigned kWanted = STATX_BASIC_STATS | STATX_BTIME;
  if (LookupFaults::note(::statx(folder, name, flags, kWanted, &facts)) != 0) return {};
  return FileStatus{
      .id = {makedev(facts.stx_dev_major, facts.stx_dev_minor), facts.stx_ino,
             (facts.stx_mask & STATX_BTIME) != 0 ? nanoseconds(facts.stx_btime) : 0},
      .mode = facts.stx_mode,
      .links = facts.stx_nlink,
      .size = facts.stx_size,
      .space = std::min<std::uint64_t>(facts.stx_size, facts.stx_blocks * kStatBlock),
      .modified = nanoseconds(facts.stx_mtime),
      .changed = nanoseconds(facts.stx_ctime),
      .owner = facts.stx_uid,
      .group = facts.stx_gid,
  };
}

Fd look_up(int folder, const char* name, int flags) {
  return Fd(LookupFaults::note(::openat(folder, name, flags | O_CLOEXEC)));
}

std::string read_link(int folder, const char* name) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = ::readlinkat(folder, name, target.data(), target.size());
  if (size < 0 && errno != EINVAL) LookupFaults::note(size);
  return {target.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

std::int64_t file_clock() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

bool is_same_tick(std::int64_t changed) {
  // FAT rounds to two seconds.
  return file_clock() - (counts_whole_seconds(changed) ? 2 * kSecond : 0) <= changed;
}

void await_next_tick(std::int64_t changed) {
  if (counts_whole_seconds(changed)) return;
  for (int waited = 0; waited < kLongestTickMilliseconds && is_same_tick(changed); ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace stepbox::sys
