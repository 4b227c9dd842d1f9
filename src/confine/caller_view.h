#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "confine/confine.h"
#include "sys/fd.h"

namespace stepbox::confine {

// The file system as one session's processes see it, for the calls that the host makes for them.
// The host opens what a path names, asks where that descriptor is, and acts on the descriptor, so
// nothing that the code changes meanwhile matters.
class CallerView {
 public:
  enum class Place { kOwn, kWritable, kElsewhere };

  // Before any of the worker's code runs.
  CallerView(const Grants& grants, bool has_own_mounts);

  // These give O_PATH descriptors, or set errno. `folder` is one of the caller's, or AT_FDCWD.
  // `caller` may be a stranger by now, unless its request is still waiting afterwards.
  static sys::Fd descriptor(pid_t caller, int number);
  sys::Fd open(pid_t caller, int folder, const std::string& path, bool follows_last = true) const;

  Place place_of(const sys::Fd& file) const;
  bool has_other_writable() const { return !writable_.empty(); }

 private:
  struct OwnFolder {
    std::string seen_as;
    std::string real_path;
  };

  bool has_own_mounts_;
  std::vector<OwnFolder> own_;
  std::vector<std::string> writable_;
};

}  // namespace stepbox::confine
