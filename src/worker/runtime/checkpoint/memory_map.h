#pragma once

#include <algorithm>
#include <array>
#include <csetjmp>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <span>

#include "worker/runtime/checkpoint/scratch.h"

// The process's own memory, for a checkpoint. Nothing here calls malloc, and all of it is for the
// main thread while no other runs.
namespace stepbox::worker {

using Pages = std::span<std::byte>;

struct Mapping {
  Pages pages;
  int protection = 0;
  bool is_shared = false;
  // No file stands behind it.
  bool is_anonymous = false;
  std::uint64_t inode = 0;

  bool is_private_data() const {
    return !is_shared && (protection & (PROT_READ | PROT_WRITE)) == (PROT_READ | PROT_WRITE);
  }
};

using MemoryMap = ScratchList<Mapping>;

// From a descriptor of /proc/PID/maps, in order of address. Empty if that cannot be read.
MemoryMap read_memory_map(int fd);

std::size_t page_size();

// The size of a huge page, and the unit in which memory is examined.
inline constexpr std::size_t kBlockSize = std::size_t{2} << 20;

// Splits `pages` at multiples of kBlockSize. Stops, and returns false, once `visit` does.
template <class Visit>
bool for_each_block(Pages pages, Visit visit) {
  while (!pages.empty()) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(pages.data()) % kBlockSize;
    const Pages block = pages.first(std::min(pages.size(), kBlockSize - offset));
    if (!visit(block)) return false;
    pages = pages.subspan(block.size());
  }
  return true;
}

// Reading any other page would allocate it, or wait for a disk.
template <class Visit>
void for_each_resident_page(Pages block, Visit visit) {
  std::array<unsigned char, kBlockSize / 4096> resident{};
  if (::mincore(block.data(), block.size(), resident.data()) != 0) return;
  const std::size_t size = page_size();
  for (std::size_t page = 0; page < block.size() / size; ++page) {
    if ((resident[page] & 1) != 0) visit(block.subspan(page * size, size));
  }
}

bool is_blank(Pages pages);

// A page that the map calls readable can still fault: a guard page, a protection key, or a mapping
// past the end of its file. For its lifetime, that ends the action under way and not the process.
class FaultCatcher {
 public:
  FaultCatcher();
  FaultCatcher(const FaultCatcher&) = delete;
  FaultCatcher& operator=(const FaultCatcher&) = delete;
  ~FaultCatcher();

  // `action` must own nothing that needs destroying.
  template <class Action>
  [[gnu::noinline]] void attempt(Action action) {
    if (sigsetjmp(escape_, 0) == 0) action();
  }

 private:
  sigjmp_buf escape_{};
  sigset_t mask_{};
  struct sigaction on_segv_{};
  struct sigaction on_bus_{};
};

}  // namespace stepbox::worker
