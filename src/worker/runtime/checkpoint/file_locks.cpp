#include "worker/runtime/checkpoint/file_locks.h"

#include <sys/file.h>

#include <cerrno>

#include "sys/clock.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/descriptors.h"

namespace stepbox::worker {
namespace {

// A large worker takes long to exit, and closes its files last.
constexpr std::chrono::milliseconds kLongestLockWait{1500};

struct flock whole_range(short type) {
  struct flock range{};
  range.l_type = type;
  return range;
}

// By anyone. flock has no query, so this tries for the lock through a second description.
bool may_be_locked(int fd) {
  struct flock found = whole_range(F_WRLCK);
  if (::fcntl(fd, F_GETLK, &found) == 0 && found.l_type != F_UNLCK) return true;
  const sys::Fd second = open_again(fd, O_RDONLY | O_NONBLOCK);
  return !second || ::flock(second.get(), LOCK_EX | LOCK_NB) != 0;
}

}  // namespace

bool FileLocks::note(int fd) {
  if (!may_be_locked(fd)) return false;
  bool is_descriptions = false;
  // "lock:  1: POSIX  ADVISORY  WRITE 359 00:13:11691 0 EOF"
  is_complete_ &= for_each_line(ask_for_descriptor_info(fd).get(), [&](std::string_view line) {
    if (!line.starts_with("lock:")) return;
    std::array<std::string_view, 8> fields;
    for (std::string_view& field : fields) field = take_field(line, ' ');
    const auto [number, kind, advisory, type, owner, file, first, last] = fields;
    if (kind != "POSIX" && kind != "OFDLCK" && kind != "FLOCK") return;
    struct flock range = whole_range(type == "WRITE" ? F_WRLCK : F_RDLCK);
    range.l_start = static_cast<off_t>(number_after(first, ""));
    range.l_len =
        last == "EOF" ? 0 : static_cast<off_t>(number_after(last, "")) - range.l_start + 1;
    is_descriptions |= kind != "POSIX";
    locks_.push_back({kind == "POSIX"    ? Kind::kProcess
                      : kind == "OFDLCK" ? Kind::kDescription
                                         : Kind::kWholeFile,
                      fd, range});
  });
  return is_descriptions;
}

void FileLocks::release(int fd) {
  const struct flock all = whole_range(F_UNLCK);
  ::fcntl(fd, F_OFD_SETLK, &all);
  ::flock(fd, LOCK_UN);
}

bool FileLocks::restore() const {
  const sys::Instant deadline = sys::Clock::now() + kLongestLockWait;
  const auto take = [](const Lock& lock) {
    if (lock.kind == Kind::kWholeFile) {
      return ::flock(lock.fd, LOCK_NB | (lock.range.l_type == F_WRLCK ? LOCK_EX : LOCK_SH));
    }
    return ::fcntl(lock.fd, lock.kind == Kind::kProcess ? F_SETLK : F_OFD_SETLK, &lock.range);
  };
  bool has_all = is_complete_;
  for (const Lock& lock : locks_) {
    while (take(lock) != 0) {
      // EBADF is for a descriptor that has been revoked, of which the host tells.
      if (errno == EBADF) break;
      if ((errno != EAGAIN && errno != EACCES) || sys::Clock::now() > deadline) {
        has_all = false;
        break;
      }
      ::usleep(500);
    }
  }
  return has_all;
}

}  // namespace stepbox::worker
