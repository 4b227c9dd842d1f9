#include "host/workspace/repair_list.h"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

#include "sys/file_content.h"
#include "sys/lookup_faults.h"
#include "sys/packets.h"
#include "sys/proc_files.h"

namespace stepbox::host {

using Action = wire::FileRepair::Action;

bool RepairList::revoke(const HeldFile& file) { return add_all(file, Action::kRevoke, ""); }

void RepairList::reopen(const Holdings& held, const RootFolder& root,
                        const std::map<sys::FileId, std::string>& moved) {
  if (moved.empty()) return;
  const sys::LookupFaults faults;
  const auto folder = sys::status_at(AT_FDCWD, sys::proc_path(held.pid, "cwd").c_str(), 0);
  if (folder && moved.contains(folder->id)) {
    add({.action = Action::kReopen, .fd = AT_FDCWD}, moved.at(folder->id));
  }
  const bool holds_any = !held.ids.empty() || !held.files.empty() || held.is_unchecked;
  const auto files = holds_any ? list_held_files(held.pid, root) : std::vector<HeldFile>();
  if (!files || faults.any()) {
    throw std::runtime_error("the saved state's open files could not be listed");
  }
  for (const HeldFile& file : *files) {
    const auto noted =
        file.descriptors.empty() ? held.ids.end() : held.ids.find(file.descriptors.front().number);
    auto found = moved.find(noted != held.ids.end() ? noted->second : file.status.id);
    if (file.status.id.device == 0) {
      found = std::ranges::find_if(moved, [&](const auto& one) { return file.is(one.first); });
    }
    if (found != moved.end()) add_all(file, Action::kReopen, found->second);
  }
}

bool RepairList::add_all(const HeldFile& file, Action action, const std::string& path) {
  const std::uint64_t size_before = size_;
  // Mappings come first, while the descriptors still name their file.
  for (const sys::FileMapping& mapping : file.mappings) {
    if (action == Action::kRevoke ? !mapping.writes() : !mapping.is_shared) continue;
    add({action, file.descriptors.empty() ? -1 : file.descriptors.front().number, mapping.address,
         mapping.length, mapping.offset, mapping.protection},
        path);
  }
  for (const sys::OpenDescriptor& descriptor : file.descriptors) {
    if (action == Action::kRevoke && (!descriptor.writes || descriptor.appends)) continue;
    add({.action = action, .fd = descriptor.number}, path);
  }
  return size_ > size_before;
}

void RepairList::add(wire::FileRepair repair, const std::string& path) {
  if (path.size() >= repair.path.size()) throw std::runtime_error("a file's path is too long");
  std::ranges::copy(path, repair.path.begin());
  if (!file_) file_.reset(sys::check(::memfd_create("repairs", MFD_CLOEXEC), "list open files"));
  if (!sys::write_at(file_.get(), {reinterpret_cast<const char*>(&repair), sizeof repair}, size_)) {
    sys::fail("list open files");
  }
  size_ += sizeof repair;
}

void RepairList::send(int control) const {
  if (file_ && !sys::send_descriptors(control, {file_.get()})) sys::fail("send a list of files");
}

}  // namespace stepbox::host
