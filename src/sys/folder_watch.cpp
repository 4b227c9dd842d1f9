#include "sys/folder_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <mutex>

#include "sys/fd.h"
#include "sys/file_status.h"
#include "sys/process_wide.h"

namespace stepbox::sys {
namespace {

constexpr std::uint32_t kWatched = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE |
                                   IN_ATTRIB | IN_MOVE_SELF | IN_ONLYDIR | IN_EXCL_UNLINK;
// For a watch that nobody asks.
constexpr std::size_t kMaxNames = 16'384;
// Something may write as fast as we read. These cover a full queue of the longest names.
constexpr int kMaxReads = 512;

}  // namespace

struct FolderWatch::Queue {
  std::mutex mutex;
  Fd inotify;
  std::multimap<int, FolderWatch*> watches;

  void overflow() {
    for (const auto& [number, watch] : watches) watch->events_.overflowed = true;
  }

  void deliver(const inotify_event& event, const char* name) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) overflow();
    for (auto [at, end] = watches.equal_range(event.wd); at != end; ++at) {
      Events& events = at->second->events_;
      if (events.names.size() < kMaxNames) {
        events.names[{event.wd, name}] |= event.mask;
      } else {
        events.overflowed = true;
      }
    }
  }

  void drain() {
    std::array<char, 16'384> buffer;
    for (int reads = 0; reads < kMaxReads; ++reads) {
      const ssize_t size = ::read(inotify.get(), buffer.data(), buffer.size());
      if (size < 0 && errno != EAGAIN && inotify) break;
      if (size <= 0) return;
      for (const char* at = buffer.data(); at < buffer.data() + size;) {
        inotify_event event;
        std::memcpy(&event, at, sizeof event);
        deliver(event, event.len == 0 ? "" : at + sizeof event);
        at += sizeof event + event.len;
      }
    }
    overflow();
  }
};

int FolderWatch::add(int folder) {
  auto& queue = process_wide<Queue>();
  const std::lock_guard lock(queue.mutex);
  if (!queue.inotify) queue.inotify.reset(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  const int number =
      ::inotify_add_watch(queue.inotify.get(), path_of_descriptor(folder).c_str(), kWatched);
  if (number >= 0 && numbers_.insert(number).second) queue.watches.emplace(number, this);
  return number;
}

void FolderWatch::remove(int number) {
  if (numbers_.erase(number) == 0) return;
  auto& queue = process_wide<Queue>();
  const std::lock_guard lock(queue.mutex);
  for (auto [at, end] = queue.watches.equal_range(number); at != end;) {
    at = at->second == this ? queue.watches.erase(at) : std::next(at);
  }
  if (!queue.watches.contains(number)) ::inotify_rm_watch(queue.inotify.get(), number);
}

void FolderWatch::clear() {
  while (!numbers_.empty()) remove(*numbers_.begin());
}

FolderWatch::Events FolderWatch::take() {
  auto& queue = process_wide<Queue>();
  const std::lock_guard lock(queue.mutex);
  queue.drain();
  return std::exchange(events_, {});
}

}  // namespace stepbox::sys
