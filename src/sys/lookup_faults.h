#pragma once

#include <cerrno>
#include <cstdint>

namespace stepbox::sys {

// A look at a file can fail because of what is there, or for a reason that says nothing of the
// file, such as a lack of descriptors. The functions that look count the second kind for their
// thread. As with ferror, a caller does its work, and asks once whether it can trust what it saw.
class LookupFaults {
 public:
  LookupFaults() = default;
  LookupFaults(const LookupFaults&) = delete;
  LookupFaults& operator=(const LookupFaults&) = delete;
  // Its owner has dealt with what it saw, so that is hidden from any that was made earlier.
  ~LookupFaults() { count_ = count_at_start_; }

  bool any() const { return count_ != count_at_start_; }

  // Passes a call's result on, and counts its failure.
  template <class Result>
  static Result note(Result result) {
    // EBADF is from using what an earlier look did not give.
    if (result < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES &&
        errno != EBADF) {
      ++count_;
    }
    return result;
  }

 private:
  static inline thread_local std::uint64_t count_ = 0;
  const std::uint64_t count_at_start_ = count_;
};

// Calls `work` until it meets no fault, a few times at most. False if it always did.
template <class Work>
bool retry_on_faults(Work work) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    const LookupFaults faults;
    work(faults);
    if (!faults.any()) return true;
  }
  return false;
}

}  // namespace stepbox::sys
