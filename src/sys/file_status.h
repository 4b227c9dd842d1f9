#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "sys/fd.h"

namespace stepbox::sys {

// The unit in which stat counts blocks.
inline constexpr std::uint64_t kStatBlock = 512;

struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  // File systems reuse an inode's number at once. 0 on those that keep no time of birth.
  std::int64_t born = 0;

  auto operator<=>(const FileId&) const = default;
};

// Times are nanoseconds since 1970.
struct FileStatus {
  FileId id;
  mode_t mode = 0;
  std::uint32_t links = 0;
  std::uint64_t size = 0;
  // The size without holes.
  std::uint64_t space = 0;
  std::int64_t modified = 0;
  std::int64_t changed = 0;
  uid_t owner = 0;
  gid_t group = 0;

  mode_t type() const { return mode & S_IFMT; }
  mode_t permissions() const { return mode & ALLPERMS; }
  // For a file that the host makes or mends, whose content the code may have chosen.
  mode_t permissions_without_set_id() const {
    return is_folder() ? permissions() : permissions() & ~mode_t{S_ISUID | S_ISGID};
  }
  bool is_file() const { return S_ISREG(mode); }
  bool is_folder() const { return S_ISDIR(mode); }

  // The same file, with no sign of a write. A new name or link is none.
  bool has_content_of(const FileStatus& other) const {
    return id == other.id && size == other.size && modified == other.modified;
  }
  // The same file, with no sign of any change.
  bool is_unchanged_since(const FileStatus& other) const {
    return has_content_of(other) && changed == other.changed && mode == other.mode;
  }
};

std::optional<FileStatus> status_at(int folder, const char* name, int flags = AT_SYMLINK_NOFOLLOW);
inline std::optional<FileStatus> status_of(int fd) { return status_at(fd, "", AT_EMPTY_PATH); }
inline std::optional<FileStatus> status_of(const Fd& fd) {
  return fd ? status_of(fd.get()) : std::nullopt;
}

// openat, with its faults counted (sys/lookup_faults.h).
Fd look_up(int folder, const char* name, int flags);

// Empty if it is no link.
std::string read_link(int folder, const char* name);

// A path that leads to the very file that `fd` names, even an O_PATH one.
std::string path_of_descriptor(int fd);

// The clock that files get their times from. It moves in ticks of up to 10 ms.
std::int64_t file_clock();

// Whether a change made now could get the same time as one made at `changed`.
bool is_same_tick(std::int64_t changed);

// Waits for that to end, but not for a file system that counts whole seconds.
void await_next_tick(std::int64_t changed);

}  // namespace stepbox::sys
