#include "sys/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "sys/file_status.h"
#include "sys/lookup_faults.h"

namespace stepbox::sys {
namespace {

constexpr std::uint64_t kBlock = kLeastEntrySize;
constexpr std::uint64_t kLargeFile = 64 * kBlock;
constexpr std::uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, which older headers lack.

struct CloseFolder {
  void operator()(DIR* folder) const { ::closedir(folder); }
};
using Folder = std::unique_ptr<DIR, CloseFolder>;

enum class Purpose { kMeasure, kRemove };

// The next name other than "." and "..", or null.
const dirent* read_entry(DIR* folder) {
  while (const dirent* entry = ::readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return entry;
  }
  return nullptr;
}

Fd open_unlistable(int parent, const char* name) {
  const Fd handle(::openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!handle || ::fstat(handle.get(), &status) != 0) return {};
  const std::string link = path_of_descriptor(handle.get());
  if (::chmod(link.c_str(), status.st_mode | S_IRUSR) != 0) return {};
  Fd folder(::open(link.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::chmod(link.c_str(), status.st_mode);
  return folder;
}

// A position in a depth-first walk. Only the innermost few folders are open. The others are found
// again through "..", and the walk ends if that leads elsewhere because a folder has been moved.
class Cursor {
 public:
  Cursor(const std::string& root, Purpose purpose) : purpose_(purpose) {
    descend(AT_FDCWD, root.c_str());
  }

  bool done() const { return levels_.empty(); }
  int folder() const { return ::dirfd(levels_.back().folder.get()); }

  // The next name in the current folder, or null. It lasts until the cursor next moves.
  const char* next() {
    const dirent* entry = read_entry(levels_.back().folder.get());
    if (entry == nullptr) return nullptr;
    levels_.back().position = entry->d_off;
    return entry->d_name;
  }

  void enter(const char* name) { descend(folder(), name); }

  // Goes up, and returns the name of the folder that it left.
  std::string leave() {
    Level left = std::move(levels_.back());
    levels_.pop_back();
    if (done() || levels_.back().folder) return std::move(left.name);
    Level parent = open(::dirfd(left.folder.get()), "..");
    if (parent.folder && parent.inode == levels_.back().inode) {
      ::seekdir(parent.folder.get(), levels_.back().position);
      levels_.back().folder = std::move(parent.folder);
    } else {
      levels_.clear();
    }
    return std::move(left.name);
  }

 private:
  static constexpr std::size_t kOpenLevels = 6;

  struct Level {
    Folder folder;
    std::uint64_t inode = 0;
    bool is_mount = false;
    long position = 0;
    std::string name;
  };

  Level open(int parent, const char* name) {
    Fd fd = open_for_listing(parent, name);
    struct statx status{};
    if (!fd || ::statx(fd.get(), "", AT_EMPTY_PATH, STATX_INO | STATX_MODE, &status) != 0) {
      return {};
    }
    const std::pair device(status.stx_dev_major, status.stx_dev_minor);
    if (parent == AT_FDCWD) device_ = device;
    if (device != device_) return {};
    const bool is_mount = (status.stx_attributes & kMountRoot) != 0;
    if (purpose_ == Purpose::kRemove && !is_mount && (status.stx_mode & S_IRWXU) != S_IRWXU) {
      ::fchmod(fd.get(), S_IRWXU);
    }
    Level level{Folder(::fdopendir(fd.get())), status.stx_ino, is_mount};
    if (level.folder) fd.release();
    return level;
  }

  void descend(int parent, const char* name) {
    Level level = open(parent, name);
    if (!level.folder || (level.is_mount && !done())) return;
    if (purpose_ == Purpose::kRemove) level.name = name;
    levels_.push_back(std::move(level));
    if (levels_.size() > kOpenLevels) levels_[levels_.size() - 1 - kOpenLevels].folder.reset();
  }

  Purpose purpose_;
  std::pair<std::uint32_t, std::uint32_t> device_;
  std::vector<Level> levels_;
};

// One pass over all below `path`. False if it removed nothing.
bool remove_contents(const std::string& path) {
  bool removed = false;
  for (Cursor cursor(path, Purpose::kRemove); !cursor.done();) {
    if (const char* name = cursor.next()) {
      if (::unlinkat(cursor.folder(), name, 0) == 0) {
        removed = true;
      } else if (errno == EISDIR) {
        cursor.enter(name);
      }
    } else if (const std::string left = cursor.leave(); !cursor.done()) {
      removed |= ::unlinkat(cursor.folder(), left.c_str(), AT_REMOVEDIR) == 0;
    }
  }
  return removed;
}

// Blocks past a file's end are left out: the file system adds and drops them by itself, which
// must not look like a step's doing.
std::uint64_t space_of(const struct stat& status) {
  const std::uint64_t taken = static_cast<std::uint64_t>(status.st_blocks) * kStatBlock;
  const std::uint64_t blocks = (static_cast<std::uint64_t>(status.st_size) + kBlock - 1) / kBlock;
  return std::max(kBlock, S_ISREG(status.st_mode) ? std::min(taken, blocks * kBlock) : taken);
}

}  // namespace

Fd open_for_listing(int parent, const char* name) {
  Fd folder = look_up(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  return !folder && errno == EACCES ? open_unlistable(parent, name) : std::move(folder);
}

bool for_each_name(int folder, const std::function<void(const char*)>& visit) {
  alignas(dirent64) std::array<char, 8192> buffer;
  for (;;) {
    const long size =
        LookupFaults::note(::syscall(SYS_getdents64, folder, buffer.data(), buffer.size()));
    if (size <= 0) return size == 0;
    for (const char* at = buffer.data(); at < buffer.data() + size;) {
      const char* name = at + offsetof(dirent64, d_name);
      if (std::strcmp(name, ".") != 0 && std::strcmp(name, "..") != 0) visit(name);
      decltype(dirent64::d_reclen) length = 0;
      std::memcpy(&length, at + offsetof(dirent64, d_reclen), sizeof length);
      at += length;
    }
  }
}

bool for_each_name(const std::string& path, const std::function<void(const char*)>& visit) {
  const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder && for_each_name(folder.get(), visit);
}

bool remove_tree(const std::string& path) noexcept {
  // Some file systems skip entries when a folder shrinks while it is read, hence several passes.
  // Their number is bounded in case something is still writing.
  constexpr int kMaxPasses = 64;
  try {
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return true;
      if (errno == ENOTDIR) return ::unlink(path.c_str()) == 0;
      if (!remove_contents(path)) break;
    }
  } catch (const std::bad_alloc&) {
    return false;
  }
  return false;
}

struct TreeWalk::State {
  Cursor cursor;
  std::vector<pid_t> holders;
  Folder descriptors;
  std::set<std::pair<dev_t, ino_t>> seen;
  std::uint64_t total = 0;
  std::vector<std::string> other_folders;

  // A file can be met twice: under two names, or because it is renamed during the walk.
  bool is_new(const struct stat& status) {
    return seen.emplace(status.st_dev, status.st_ino).second;
  }

  void count_entry() {
    const char* name = cursor.next();
    if (name == nullptr) {
      cursor.leave();
      return;
    }
    struct stat status{};
    if (::fstatat(cursor.folder(), name, &status, AT_SYMLINK_NOFOLLOW) != 0) return;
    const std::uint64_t space = space_of(status);
    const bool is_worth_noting = space > kBlock && (space >= kLargeFile || status.st_nlink > 1);
    total += !is_worth_noting || is_new(status) ? space : kBlock;
    if (S_ISDIR(status.st_mode)) cursor.enter(name);
  }

  void count_descriptor() {
    const dirent* entry = read_entry(descriptors.get());
    if (entry == nullptr) {
      descriptors.reset();
      return;
    }
    struct stat status{};
    const int folder = ::dirfd(descriptors.get());
    if (::fstatat(folder, entry->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode)) return;
    // A deleted file may still have a link elsewhere, which the host keeps for a rollback.
    const bool is_deleted =
        status.st_nlink == 0 || read_link(folder, entry->d_name).ends_with(kDeletedSuffix);
    if (is_deleted && is_new(status)) total += space_of(status);
  }
};

// The final "/." lets the root itself be a link, which its owner chose.
TreeWalk::TreeWalk(const std::string& path, pid_t holder, std::vector<pid_t> other_holders)
    : state_(new State{Cursor(path + "/.", Purpose::kMeasure), std::move(other_holders)}) {
  if (holder != 0) state_->holders.push_back(holder);
}

TreeWalk::~TreeWalk() = default;

void TreeWalk::add_folder(const std::string& path) { state_->other_folders.push_back(path); }

std::optional<std::uint64_t> TreeWalk::advance(std::chrono::nanoseconds slice) {
  const auto start = std::chrono::steady_clock::now();
  do {
    if (state_->descriptors) {
      state_->count_descriptor();
    } else if (!state_->holders.empty()) {
      const std::string holder = std::to_string(state_->holders.back());
      state_->holders.pop_back();
      state_->descriptors.reset(::opendir(("/proc/" + holder + "/fd").c_str()));
    } else if (!state_->cursor.done()) {
      state_->count_entry();
    } else if (!state_->other_folders.empty()) {
      state_->cursor = Cursor(state_->other_folders.back(), Purpose::kMeasure);
      state_->other_folders.pop_back();
    } else {
      return state_->total;
    }
  } while (std::chrono::steady_clock::now() - start < slice);
  return std::nullopt;
}

std::uint64_t TreeWalk::counted() const { return state_->total; }

}  // namespace stepbox::sys
