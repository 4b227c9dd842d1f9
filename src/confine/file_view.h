#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "confine/route.h"
#include "sys/fd.h"

namespace stepbox::confine {

// Guards files where there is no Landlock: a root folder that holds only the grants, each at its
// real path, with the folders and links that lead to them. It has no /proc, since that cannot be
// shown without every process's command line.
class FileView {
 public:
  struct Rights {
    bool writes = false;
    bool runs = false;
    // A read-only mount would let a device be written to.
    bool opens_devices = false;

    Rights operator|(Rights other) const {
      return {writes || other.writes, runs || other.runs, opens_devices || other.opens_devices};
    }
    bool operator==(const Rights&) const = default;
  };

  // A grant gets the rights of those above it too, as under Landlock. It can be added long before
  // it is mounted.
  void add_grant(const Route& route, Rights rights);
  void add_link(const std::string& real_path, const std::string& text);

  // After mounts::enter_mount_namespace(). `opened` has descriptors for some of the grants, opened
  // since then. The others are found by their paths, and left out if they have gone.
  void enter(const std::map<std::string, sys::Fd>& opened) const;

  // Tries the calls that enter() needs, and leaves the process unfit for use. Throws if one fails.
  static void try_out();

 private:
  struct Grant {
    Rights rights;
    bool is_folder = false;
  };

  void add_folders_above(std::string_view path);
  bool is_in_grant(std::string_view path) const;
  void make_ways() const;

  // These are by real path, so each comes after the folders above it.
  std::set<std::string> folders_{"/proc"};
  std::map<std::string, std::string> links_;
  std::map<std::string, Grant, std::less<>> grants_;
};

}  // namespace stepbox::confine
