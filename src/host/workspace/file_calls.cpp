#include "host/workspace/file_calls.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <deque>
#include <stdexcept>

#include "sys/beneath.h"
#include "sys/file_content.h"

namespace stepbox::host {
namespace {

constexpr int kMaxLinks = 40;
// No deeper than the index follows.
constexpr std::ptrdiff_t kMaxDepth = 64;

using Names = std::deque<std::string>;

Names split(std::string_view path) {
  Names names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty() && name != ".") names.emplace_back(name);
    path.remove_prefix(std::min(path.size(), name.size() + 1));
  }
  return names;
}

Names checked_names(std::string_view path) {
  const auto refuse = [](const char* fault) {
    throw std::invalid_argument(std::string("the path ") + fault +
                                ". Give one relative to the workspace, such as 'data/table.csv'");
  };
  if (path.size() >= PATH_MAX) refuse("is too long");
  if (path.find('\0') != std::string_view::npos) refuse("has a null byte");
  if (path.starts_with('/')) refuse("is absolute");
  Names names = split(path);
  if (std::ranges::count(names, "..") > 0) refuse("has '..' in it");
  if (names.empty() || path.ends_with('/') || path.ends_with("/.")) refuse("names no file");
  if (std::ssize(names) > kMaxDepth) refuse("is too deep");
  return names;
}

// Where a path leads.
struct Place {
  sys::Fd folder;
  std::string path;
  // Empty if nothing is there yet.
  sys::Fd entry;
  sys::FileStatus status;
};

// Goes one name at a time, and follows links by hand. ".." in a link is never given to the kernel,
// where it would lead out of a folder that has just been moved.
class PathResolver {
 public:
  PathResolver(const RootFolder& root, std::string_view path)
      : root_(root), given_(path), ahead_(checked_names(path)), top_(root.open()) {
    if (!top_) throw FileError(errno, given_);
    go_to("");
  }

  Place resolve(bool make_folders) {
    while (!ahead_.empty()) {
      const std::string name = std::move(ahead_.front());
      ahead_.pop_front();
      if (name == "..") {
        if (here_.empty()) refuse_link();
        go_to(std::string(sys::parent_of(here_)));
        continue;
      }
      if (make_folders && !ahead_.empty() && ::mkdirat(folder_.get(), name.c_str(), 0777) != 0 &&
          errno != EEXIST) {
        throw FileError(errno, given_);
      }
      sys::Fd entry(::openat(folder_.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
      const auto status = sys::status_of(entry);
      if (!status && (errno != ENOENT || !ahead_.empty())) throw FileError(errno, given_);
      if (status && S_ISLNK(status->mode)) {
        follow(sys::read_link(entry.get(), ""));
      } else if (ahead_.empty()) {
        return {std::move(folder_), sys::join(here_, name), std::move(entry),
                status.value_or(sys::FileStatus{})};
      } else {
        if (!status->is_folder()) throw FileError(ENOTDIR, given_);
        if (std::ranges::count(here_, '/') >= kMaxDepth) throw FileError(ENAMETOOLONG, given_);
        here_ = sys::join(here_, name);
        folder_ = std::move(entry);
      }
    }
    throw FileError(EISDIR, given_);
  }

 private:
  void go_to(std::string folder) {
    here_ = std::move(folder);
    folder_ = sys::find_folder(top_.get(), here_);
    if (!folder_) throw FileError(errno, given_);
  }

  void follow(std::string target) {
    if (++links_ > kMaxLinks) throw FileError(ELOOP, given_);
    if (target.starts_with('/')) {
      auto inside = root_.relative(target);
      if (!inside) refuse_link();
      target = std::move(*inside);
      go_to("");
    }
    const Names names = split(target);
    if (std::ssize(names) + std::ssize(ahead_) > 2 * kMaxDepth) {
      throw FileError(ENAMETOOLONG, given_);
    }
    ahead_.insert(ahead_.begin(), names.begin(), names.end());
  }

  [[noreturn]] void refuse_link() const {
    throw FileError(EACCES, given_, "A link leads out of the workspace");
  }

  const RootFolder& root_;
  std::string_view given_;
  Names ahead_;
  sys::Fd top_;
  std::string here_;
  sys::Fd folder_;
  int links_ = 0;
};

void require_regular(const Place& place, std::string_view path) {
  if (place.status.is_folder()) throw FileError(EISDIR, path);
  if (!place.status.is_file()) throw FileError(EINVAL, path, "Not a regular file");
}

// Faults on fresh memory cost more than the read that fills it.
void prefer_huge_pages(std::span<char> buffer) {
  constexpr std::uintptr_t kHugePage = std::uintptr_t{2} << 20;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(buffer.data()) % kHugePage;
  if (buffer.size() < 16 * kHugePage) return;
  ::madvise(&buffer[skipped], (buffer.size() - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

FileError::FileError(int number, std::string_view path, const std::string& reason)
    : std::system_error(number, std::generic_category(), std::string(path)),
      path_(path),
      reason_(reason.empty() ? code().message() : reason) {}

FileReader::FileReader(const RootFolder& root, std::string_view path) : path_(path) {
  const Place place = PathResolver(root, path).resolve(false);
  if (!place.entry) throw FileError(ENOENT, path);
  require_regular(place, path);
  file_ = sys::open_regular(place.entry.get(), O_RDONLY);
  if (!file_) throw FileError(errno, path);
  status_ = place.status;
}

std::size_t FileReader::read(std::span<char> buffer) const {
  prefer_huge_pages(buffer);
  const std::int64_t count = sys::read_at(file_.get(), buffer, 0);
  if (count < 0) throw FileError(errno, path_);
  return static_cast<std::size_t>(count);
}

std::string replace_file(const RootFolder& root, std::string_view path, std::string_view content,
                         const std::string& scratch) {
  const Place place = PathResolver(root, path).resolve(true);
  if (place.entry) require_regular(place, path);
  const int folder = place.folder.get();
  const mode_t mode = place.entry ? place.status.mode & ACCESSPERMS : DEFFILEMODE;
  const sys::Fd file(
      ::openat(folder, scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) throw FileError(errno, path);
  if (place.entry) ::fchmod(file.get(), mode);
  if (!sys::write_at(file.get(), content, 0) ||
      ::renameat(folder, scratch.c_str(), folder, sys::name_of(place.path)) != 0) {
    const int number = errno;
    ::unlinkat(folder, scratch.c_str(), 0);
    throw FileError(number, path);
  }
  return place.path;
}

}  // namespace stepbox::host
