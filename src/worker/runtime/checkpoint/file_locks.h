#pragma once

#include <fcntl.h>

#include "worker/runtime/checkpoint/scratch.h"

namespace stepbox::worker {

// The locks that a worker held on its open files. A fork does not inherit those of fcntl(F_SETLK).
// It shares those of flock and F_OFD_SETLK, and so also what a stopped step did to them.
class FileLocks {
 public:
  // In a new standby, for each regular file. True if the file's description holds a lock.
  bool note(int fd);

  // For each of those files, before restore().
  static void release(int fd);
  // Waits a little for the killed worker's locks to go. False if one could not be noted or taken.
  bool restore() const;

 private:
  enum class Kind { kProcess, kDescription, kWholeFile };

  struct Lock {
    Kind kind;
    int fd;
    // For kWholeFile, only the type counts.
    struct flock range;
  };

  ScratchList<Lock> locks_;
  bool is_complete_ = true;
};

}  // namespace stepbox::worker
