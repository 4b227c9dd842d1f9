#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sys/fd.h"

// A worker's own view of the file system, in a user and a mount namespace.
namespace stepbox::confine::mounts {

// Tries all that follows in a child. Some systems give the namespaces and no rights in them.
// Returns 0, or the errno of the refusal. `more` is called in those namespaces, if it is given.
int try_out(void (*more)() = nullptr);

// The calling process, which has one thread, keeps its ids and gets every capability there.
void enter_user_namespace();
// After that, and as late as can be: it gets the mounts as they are now. Its own reach no other.
void enter_mount_namespace();

// Returns a new mount of `source` at a relative path, on which no link is followed. Its entries are
// made, unless it `is_in_mount`: the way is then there already, or else the result is empty.
sys::Fd mount_below(const sys::Fd& top, std::string_view rest, const sys::Fd& source,
                    bool is_in_mount);

// Adds attributes of kernel.h to a mount, and by default to all below it. With an empty name, the
// mount is `folder` itself.
void restrict(int folder, const char* mount, std::uint64_t attributes, bool is_recursive = true);

// A file or a folder that is to stay at its path.
struct Kept {
  // Absolute, and without "." or "..".
  std::string path;
  // Opened since enter_mount_namespace().
  sys::Fd source;
  bool is_writable = false;
};

// Puts the folder `source` in the place of the folder at the real path `target`, and brings back
// those of `kept` that this hides. `source` may hold whatever an earlier worker has left there.
void cover(const std::string& target, const sys::Fd& source, const std::vector<Kept>& kept);

}  // namespace stepbox::confine::mounts
