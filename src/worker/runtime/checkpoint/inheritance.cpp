#include "worker/runtime/checkpoint/inheritance.h"

#include <dlfcn.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <cstring>

namespace stepbox::worker {
namespace {

// Of the shim, and looked up now: a parked thread may hold the loader's lock.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): dlsym does not throw.
const auto unmark_codes_memory =
    reinterpret_cast<void (*)()>(::dlsym(RTLD_DEFAULT, "stepbox_unmark_codes_memory"));

// One call covers many mappings and passes over the gaps, but ends at a mapping that refuses.
void advise(std::span<const Mapping> mappings, int advice) {
  if (mappings.empty()) return;
  std::byte* const start = mappings.front().pages.data();
  const Pages last = mappings.back().pages;
  const auto size = static_cast<std::size_t>(last.data() + last.size() - start);
  if (::madvise(start, size, advice) == 0 || errno == ENOMEM || mappings.size() == 1) return;
  advise(mappings.first(mappings.size() / 2), advice);
  advise(mappings.subspan(mappings.size() / 2), advice);
}

// mincore does not tell a shared page that is in swap from one that was never touched.
bool may_be_in_swap() {
  struct sysinfo machine{};
  return ::sysinfo(&machine) != 0 || machine.freeswap != machine.totalswap;
}

template <class Visit>
void for_each_used_page(Pages pages, Visit visit) {
  if (pages.size() <= kSharedMemoryBudget && may_be_in_swap()) {
    for (std::size_t at = 0; at < pages.size(); at += page_size()) {
      visit(pages.subspan(at, page_size()));
    }
    return;
  }
  for_each_block(pages, [&](Pages block) {
    for_each_resident_page(block, visit);
    return true;
  });
}

bool unshare(const Mapping& mapping, std::uint64_t& budget) {
  const Pages pages = mapping.pages;
  std::uint64_t used = 0;
  for_each_used_page(pages, [&](Pages page) { used += page.size(); });
  if (used > budget || (pages.size() > kSharedMemoryBudget && may_be_in_swap())) return false;
  budget -= used;
  // Shared again, so that child processes see it as before.
  void* const copy = ::mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (copy == MAP_FAILED) return false;
  if ((mapping.protection & PROT_READ) == 0) ::mprotect(pages.data(), pages.size(), PROT_READ);
  FaultCatcher catcher;
  for_each_used_page(pages, [&](Pages page) {
    catcher.attempt([&] {
      if (is_blank(page)) return;
      std::memcpy(static_cast<std::byte*>(copy) + (page.data() - pages.data()), page.data(),
                  page.size());
    });
  });
  const bool moved = ::mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                              pages.data()) != MAP_FAILED;
  if (!moved) ::munmap(copy, pages.size());
  ::mprotect(pages.data(), pages.size(), mapping.protection);
  return moved;
}

}  // namespace

void let_copy_inherit(const MemoryMap& map) {
  advise(map, MADV_DOFORK);
  if (unmark_codes_memory != nullptr) unmark_codes_memory();
}

bool unshare_anonymous_memory(const MemoryMap& map) {
  std::uint64_t budget = kSharedMemoryBudget;
  bool is_complete = true;
  for (const Mapping& mapping : map) {
    if (mapping.is_shared && mapping.is_anonymous) is_complete &= unshare(mapping, budget);
  }
  return is_complete;
}

}  // namespace stepbox::worker
