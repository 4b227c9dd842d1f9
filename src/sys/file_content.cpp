#include "sys/file_content.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

#include "sys/fd.h"
#include "sys/file_status.h"

namespace stepbox::sys {
namespace {

constexpr std::uint64_t kChunk = std::uint64_t{128} << 10;
constexpr auto kReflink = _IOW(0x94, 9, int);  // FICLONE, whose header clashes with glibc's.

// A stretch of a file that is no hole.
struct Extent {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

Extent next_extent(int fd, std::uint64_t from, std::uint64_t size) {
  const off_t start = ::lseek(fd, static_cast<off_t>(from), SEEK_DATA);
  if (start < 0) return {errno == ENXIO ? size : from, size};
  const off_t end = ::lseek(fd, start, SEEK_HOLE);
  return {std::min<std::uint64_t>(start, size),
          end > start ? std::min<std::uint64_t>(end, size) : size};
}

// What lies past the file's end reads as zeros.
bool read_padded(int fd, std::span<char> buffer, std::uint64_t offset) {
  const std::int64_t count = read_at(fd, buffer, offset);
  if (count >= 0) std::ranges::fill(buffer.subspan(static_cast<std::size_t>(count)), 0);
  return count >= 0;
}

// Gives `visit` each chunk of `source` that `target` does not have too, until it returns false.
template <class Visit>
bool for_each_difference(int source, int target, std::uint64_t size,
                         const std::atomic<bool>* cancelled, Visit visit) {
  std::vector<char> ours(std::min(size, kChunk));
  std::vector<char> theirs(ours.size());
  Extent in_source;
  Extent in_target;
  for (std::uint64_t offset = 0; offset < size;) {
    if (cancelled != nullptr && *cancelled) {
      errno = ECANCELED;
      return false;
    }
    if (in_source.end <= offset) in_source = next_extent(source, offset, size);
    if (in_target.end <= offset) in_target = next_extent(target, offset, size);
    const Extent& first = in_source.start <= in_target.start ? in_source : in_target;
    offset = std::max(offset, first.start);
    const std::size_t count = std::min(kChunk, first.end - offset);
    const bool target_has_data = in_target.start < offset + count;
    if (!read_padded(source, {ours.data(), count}, offset)) return false;
    if (target_has_data && !read_padded(target, {theirs.data(), count}, offset)) return false;
    const bool is_equal =
        count == 0 || (target_has_data && std::memcmp(ours.data(), theirs.data(), count) == 0);
    if (!is_equal && !visit(std::string_view(ours.data(), count), offset)) return false;
    offset += count;
  }
  return true;
}

}  // namespace

std::int64_t read_at(int fd, std::span<char> buffer, std::uint64_t offset) {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = retry_interrupted([&] {
      return ::pread(fd, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    });
    if (count < 0) return -1;
    if (count == 0) break;
    done += static_cast<std::size_t>(count);
  }
  return static_cast<std::int64_t>(done);
}

bool write_at(int fd, std::string_view bytes, std::uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = retry_interrupted(
        [&] { return ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (count < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return true;
}

bool copy_content(int source, int target, const std::atomic<bool>* cancelled) {
  const auto wanted = status_of(source);
  const auto present = status_of(target);
  if (!wanted || !present) return false;
  const std::uint64_t size = wanted->size;
  if (present->size != size && ::ftruncate(target, static_cast<off_t>(size)) != 0) return false;
  if (size == 0 || ::ioctl(target, kReflink, source) == 0) return true;

  return for_each_difference(source, target, size, cancelled,
                             [&](std::string_view bytes, std::uint64_t offset) {
                               return write_at(target, bytes, offset);
                             });
}

bool has_same_content(int one, int other) {
  const auto first = status_of(one);
  const auto second = status_of(other);
  return first && second && first->size == second->size &&
         for_each_difference(one, other, first->size, nullptr,
                             [](std::string_view, std::uint64_t) { return false; });
}

bool reserve_for_copy(int source, int target) {
  const auto wanted = status_of(source);
  const auto present = status_of(target);
  if (!wanted || !present) return false;
  if (wanted->size <= present->size && present->space == present->size) return true;
  for (Extent extent; extent.end < wanted->size;) {
    extent = next_extent(source, extent.end, wanted->size);
    if (extent.start == extent.end ||
        ::fallocate(target, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent.start),
                    static_cast<off_t>(extent.end - extent.start)) == 0) {
      continue;
    }
    if (errno == EOPNOTSUPP) return true;
    // Gives back what was claimed beyond the end.
    std::ignore = ::ftruncate(target, static_cast<off_t>(present->size));
    return false;
  }
  return true;
}

}  // namespace stepbox::sys
