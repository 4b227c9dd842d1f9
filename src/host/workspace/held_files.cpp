#include "host/workspace/held_files.h"

#include <algorithm>
#include <map>

#include "sys/beneath.h"
#include "sys/lookup_faults.h"

namespace stepbox::host {
namespace {

sys::Fd find_by_name(int root, const HeldFile& file) {
  if (file.is_inside) return sys::find_entry(root, file.path);
  return sys::look_up(AT_FDCWD, file.path.c_str(), O_PATH | O_NOFOLLOW);
}

bool is_memory_file(const sys::OpenDescriptor& descriptor) {
  return descriptor.path.starts_with("/memfd:");
}

HeldFile at_path(const RootFolder& root, const std::string& absolute) {
  const auto inside = root.relative(absolute);
  return {.is_inside = inside.has_value(), .path = inside.value_or(absolute)};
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
    if (sys::Fd handle = sys::look_up(AT_FDCWD, link.c_str(), O_PATH); is_this(handle))
      return handle;
  }
  sys::Fd handle = find_by_name(root, *this);
  return is_this(handle) ? std::move(handle) : sys::Fd();
}

namespace {

std::optional<std::vector<HeldFile>> try_to_list(pid_t pid, const RootFolder& root) {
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

}  // namespace

std::optional<std::vector<HeldFile>> list_held_files(pid_t pid, const RootFolder& root) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    const sys::LookupFaults faults;
    if (auto files = try_to_list(pid, root); files && !faults.any()) return files;
  }
  return {};
}

}  // namespace stepbox::host
