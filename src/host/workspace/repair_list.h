#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "host/workspace/moment.h"
#include "wire/file_repair.h"

namespace stepbox::host {

// What a standby must do about its descriptors and mappings before it takes over. Each method
// throws if it cannot do its work, since the standby must then not run.
class RepairList {
 public:
  // Descriptors that only append stay, since they cannot write over anything. Returns whether
  // anything was revoked.
  bool revoke(const HeldFile& file);

  // `moved` has the absolute paths at which other inodes now stand for those that were there.
  void reopen(const Holdings& held, const RootFolder& root,
              const std::map<sys::FileId, std::string>& moved);

  bool is_empty() const { return size_ == 0; }
  // `control` is the host's end of the standby's new link.
  void send(int control) const;

 private:
  bool add_all(const HeldFile& file, wire::FileRepair::Action action, const std::string& path);
  void add(wire::FileRepair repair, const std::string& path);

  sys::Fd file_;
  std::uint64_t size_ = 0;
};

}  // namespace stepbox::host
