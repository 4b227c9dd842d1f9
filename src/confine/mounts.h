#pragma once

#include <string>
#include <vector>

#include "sys/fd.h"

// A worker's own view of the file system, in a user and a mount namespace.
namespace stepbox::confine::mounts {

// Tries all that follows in a child. Some systems give the namespaces and no rights in them.
// Returns 0, or the errno of the refusal.
int try_out();

// The calling process, which has one thread, keeps its ids and gets every capability over the new
// namespaces. Its mounts reach no other.
void enter_namespaces();

// A file or a folder that is to stay at its path.
struct Kept {
  // Absolute, and without "." or "..".
  std::string path;
  // Opened since enter_namespaces().
  sys::Fd source;
  bool is_writable = false;
};

// Puts the folder `source` in the place of the folder at the real path `target`, and brings back
// those of `kept` that this hides. `source` may hold whatever an earlier worker has left there.
void cover(const std::string& target, const sys::Fd& source, const std::vector<Kept>& kept);

}  // namespace stepbox::confine::mounts
