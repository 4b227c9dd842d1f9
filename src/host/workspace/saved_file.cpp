#include "host/workspace/saved_file.h"

#include <unistd.h>

#include <array>
#include <mutex>
#include <set>

#include "sys/beneath.h"
#include "sys/clock.h"
#include "sys/file_content.h"
#include "sys/process_wide.h"

namespace stepbox::host {
namespace {

struct KeptLinks {
  std::mutex mutex;
  std::multiset<sys::FileId> ids;
};

}  // namespace

void StoredFile::note_link(const sys::FileId& id) {
  auto& links = sys::process_wide<KeptLinks>();
  const std::lock_guard lock(links.mutex);
  links.ids.insert(linked_.emplace(id));
}

std::uint32_t StoredFile::count_links_to(const sys::FileId& id) {
  auto& links = sys::process_wide<KeptLinks>();
  const std::lock_guard lock(links.mutex);
  return static_cast<std::uint32_t>(links.ids.count(id));
}

sys::Fd StoredFile::open(int flags) const {
  return sys::Fd(::open(path_.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
}

void StoredFile::remove() {
  if (!path_.empty()) ::unlink(std::exchange(path_, {}).c_str());
  set_cost(0);
  if (const auto id = std::exchange(linked_, std::nullopt)) {
    auto& links = sys::process_wide<KeptLinks>();
    const std::lock_guard lock(links.mutex);
    links.ids.extract(*id);
  }
}

bool SavedFile::reserve(int handle) const {
  const sys::Fd saved = content->open(O_RDONLY);
  const sys::Fd file = sys::open_regular_as_owner(handle, O_RDWR);
  return saved && file && sys::reserve_for_copy(saved.get(), file.get());
}

SavedFile::Outcome SavedFile::put_back(int handle) const {
  const sys::Fd saved = content->open(O_RDONLY);
  const sys::Fd file = sys::open_regular_as_owner(handle, O_RDWR);
  if (!saved || !file) return Outcome::kUntouched;
  const bool is_done = sys::copy_content(saved.get(), file.get()) && put_back_mode_and_time(handle);
  return is_done ? Outcome::kDone : Outcome::kPartly;
}

// Only a file's owner may set these, so EPERM is no fault.
bool SavedFile::put_back_mode_and_time(int handle) const {
  const auto now = sys::status_of(handle);
  const std::string path = sys::path_of_descriptor(handle);
  const std::array times{timespec{0, UTIME_OMIT}, sys::to_timespec(sys::Duration(status.modified))};
  return now &&
         (now->mode == status.mode ||
          ::chmod(path.c_str(), status.permissions_without_set_id()) == 0 || errno == EPERM) &&
         (now->modified == status.modified ||
          ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0) == 0 || errno == EPERM);
}

}  // namespace stepbox::host
