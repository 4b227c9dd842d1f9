#include "worker/runtime/checkpoint/memory_map.h"

#include <pthread.h>

#include <cstring>
#include <string_view>

#include "worker/runtime/checkpoint/host_help.h"

namespace stepbox::worker {
namespace {

sigjmp_buf* escape = nullptr;

// multiprocessing makes each lock by name, and removes the name at once (src/shim).
bool is_unnamed_semaphore(std::string_view path) {
  return path.ends_with(" (deleted)") && path.find("/.shm.sem.") != std::string_view::npos;
}

// "start-end rwxp offset device inode   name"
void add_mapping(std::string_view line, MemoryMap& map) {
  const std::uintptr_t start = number_after(take_field(line, '-'), "", 16);
  const std::uintptr_t end = number_after(take_field(line, ' '), "", 16);
  const std::string_view rights = take_field(line, ' ');
  take_field(line, ' ');
  take_field(line, ' ');
  const std::uint64_t inode = number_after(take_field(line, ' '), "");
  if (rights.size() != 4 || end <= start || line == "[vsyscall]") return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  map.push_back({.pages = {reinterpret_cast<std::byte*>(start), end - start},
                 .protection = (rights[0] == 'r' ? PROT_READ : 0) |
                               (rights[1] == 'w' ? PROT_WRITE : 0) |
                               (rights[2] == 'x' ? PROT_EXEC : 0),
                 .is_shared = rights[3] == 's',
                 .is_anonymous = inode == 0 || line == "/dev/zero (deleted)" ||
                                 line.starts_with("[anon_shmem:") || is_unnamed_semaphore(line),
                 .inode = inode});
}

}  // namespace

MemoryMap read_memory_map(int fd) {
  MemoryMap map;
  const bool is_whole = for_each_line(fd, [&](std::string_view line) { add_mapping(line, map); });
  return is_whole ? std::move(map) : MemoryMap();
}

std::size_t page_size() { return static_cast<std::size_t>(::getpagesize()); }

bool is_blank(Pages pages) {
  return pages[0] == std::byte{} &&
         std::memcmp(pages.data(), pages.data() + 1, pages.size() - 1) == 0;
}

FaultCatcher::FaultCatcher() {
  escape = &escape_;
  struct sigaction action{};
  action.sa_handler = [](int) { ::siglongjmp(*escape, 1); };
  action.sa_flags = SA_NODEFER;
  ::sigaction(SIGSEGV, &action, &on_segv_);
  ::sigaction(SIGBUS, &action, &on_bus_);
  sigset_t faults;
  ::sigemptyset(&faults);
  ::sigaddset(&faults, SIGSEGV);
  ::sigaddset(&faults, SIGBUS);
  ::pthread_sigmask(SIG_UNBLOCK, &faults, &mask_);
}

FaultCatcher::~FaultCatcher() {
  // Only these two: setting a whole mask would unblock the signals that glibc reserves.
  for (const int number : {SIGSEGV, SIGBUS}) {
    sigset_t one;
    ::sigemptyset(&one);
    ::sigaddset(&one, number);
    if (::sigismember(&mask_, number) == 1) ::pthread_sigmask(SIG_BLOCK, &one, nullptr);
  }
  ::sigaction(SIGSEGV, &on_segv_, nullptr);
  ::sigaction(SIGBUS, &on_bus_, nullptr);
  escape = nullptr;
}

}  // namespace stepbox::worker
