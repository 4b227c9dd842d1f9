#include "host/workspace/held_files.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "sys/beneath.h"

namespace stepbox::host {
namespace {

// From here up are the worker's own descriptors.
constexpr int kFirstLinkDescriptor = 60;
// To check more of them would cost as much as a listing.
constexpr std::size_t kMaxChecked = 16;

sys::Fd find_by_name(int root, const HeldFile& file) {
  if (file.is_inside) return sys::find_entry(root, file.path);
  return sys::Fd(::open(file.path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

bool is_memory_file(const sys::OpenDescriptor& descriptor) {
  return descriptor.path.starts_with("/memfd:");
}

HeldFile at_path(const RootFolder& root, const std::string& absolute) {
  const auto inside = root.relative(absolute);
  return {.is_inside = inside.has_value(), .path = inside.value_or(absolute)};
}

std::optional<sys::FileStatus> status_of_descriptor(pid_t pid, int number) {
  return sys::status_at(AT_FDCWD, sys::descriptor_path(pid, number).c_str(), 0);
}

}  // namespace

bool HeldFile::has_writable_mapping() const {
  return std::ranges::any_of(mappings, &sys::FileMapping::writes);
}

bool HeldFile::is_writable() const {
  return has_writable_mapping() || std::ranges::any_of(descriptors, &sys::OpenDescriptor::writes);
}

bool HeldFile::is(const sys::FileId& id) const {
  return status.id == id || (status.id.device == 0 && status.id.inode == id.inode);
}

sys::Fd HeldFile::find(int root, pid_t holder) const {
  const auto is_this = [&](const sys::Fd& handle) {
    const auto found = sys::status_of(handle);
    return found && found->id == status.id;
  };
  if (holder != 0 && !descriptors.empty()) {
    const std::string link = sys::descriptor_path(holder, descriptors.front().number);
    if (sys::Fd handle(::open(link.c_str(), O_PATH | O_CLOEXEC)); is_this(handle)) return handle;
  }
  sys::Fd handle = find_by_name(root, *this);
  return is_this(handle) ? std::move(handle) : sys::Fd();
}

std::optional<std::vector<HeldFile>> list_held_files(pid_t pid, const RootFolder& root) {
  auto descriptors = sys::list_descriptors(pid);
  auto mappings = sys::list_data_mappings(pid);
  const sys::Fd top = root.open();
  if (!descriptors || !mappings || (!top && errno != ENOENT)) return {};

  std::vector<HeldFile> files;
  std::map<sys::FileId, std::size_t> by_id;
  // The maps file gives a device that stat may not, so a mapping is known by inode and path.
  std::map<std::pair<std::uint64_t, std::string>, std::size_t> by_path;
  const auto add = [&](HeldFile file, const std::string& absolute) {
    const auto [at, is_new] = by_id.try_emplace(file.status.id, files.size());
    by_path.try_emplace({file.status.id.inode, absolute}, at->second);
    if (is_new) files.push_back(std::move(file));
    return at->second;
  };
  for (sys::OpenDescriptor& descriptor : *descriptors) {
    if (!descriptor.path.starts_with('/') || is_memory_file(descriptor)) continue;
    HeldFile file = at_path(root, descriptor.path);
    file.status = descriptor.status;
    file.has_name = static_cast<bool>(file.find(top.get(), 0));
    const std::size_t index = add(std::move(file), descriptor.path);
    files[index].descriptors.push_back(std::move(descriptor));
  }
  for (sys::FileMapping& mapping : *mappings) {
    const auto known = by_path.find({mapping.inode, mapping.path});
    if (known != by_path.end()) {
      files[known->second].mappings.push_back(std::move(mapping));
      continue;
    }
    HeldFile file = at_path(root, mapping.path);
    // Shared memory with no file shows as a deleted one, such as /dev/zero.
    if (!file.is_inside && (!mapping.writes() || mapping.is_deleted)) continue;
    const auto status = sys::status_of(find_by_name(top.get(), file));
    file.has_name = status && status->id.inode == mapping.inode;
    if (file.has_name && !status->is_file()) continue;
    file.status = file.has_name ? *status : sys::FileStatus{{.inode = mapping.inode}, S_IFREG};
    const std::size_t index = add(std::move(file), mapping.path);
    files[index].mappings.push_back(std::move(mapping));
  }
  return files;
}

void OpenFileCheck::note_fresh(pid_t pid) {
  *this = {};
  pid_ = pid;
  descriptor_count_ = sys::count_descriptors(pid);
}

void OpenFileCheck::note_none(pid_t pid) {
  note_fresh(pid);
  non_data_pages_ = sys::count_non_data_pages(pid);
  const auto descriptors = sys::list_descriptors(pid);
  if (!descriptors) return forget();
  for (const sys::OpenDescriptor& descriptor : *descriptors) {
    if (descriptor.number > STDERR_FILENO && descriptor.number < kFirstLinkDescriptor) {
      descriptors_.emplace_back(descriptor.number, descriptor.status.id);
    }
    if (descriptor.writes && !is_memory_file(descriptor)) return forget();
    // The same file may be opened again for writing, under the same number.
    if (descriptor.status.is_file() && !is_memory_file(descriptor)) {
      read_only_.push_back(descriptor.number);
    }
  }
  if (descriptors_.size() > kMaxChecked) forget();
}

bool OpenFileCheck::may_hold_files(pid_t pid, bool looks_closely) const {
  if (pid != pid_ || sys::count_descriptors(pid) != descriptor_count_) return true;
  for (const auto& [number, id] : descriptors_) {
    const auto status = status_of_descriptor(pid, number);
    if (!status || status->id != id) return true;
  }
  if (!looks_closely) return false;
  for (const int number : read_only_) {
    // The link in /proc has the descriptor's access as its mode.
    const auto link = sys::status_at(AT_FDCWD, sys::descriptor_path(pid, number).c_str());
    if (!link || (link->mode & S_IWUSR) != 0) return true;
  }
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    const auto status = status_of_descriptor(pid, number);
    if (status && status->is_file()) return true;
  }
  return sys::count_non_data_pages(pid) != non_data_pages_;
}

}  // namespace stepbox::host
