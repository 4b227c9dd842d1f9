#include "worker/runtime/checkpoint/thread_layout.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "worker/runtime/checkpoint/machine.h"

namespace stepbox::worker {
namespace {

// glibc's descriptor of a thread is larger than this, and has the id within it.
constexpr std::size_t kSearchedWords = 256;
constexpr std::uint32_t kSmallestRseqArea = 32;

template <class T>
T* symbol(const char* name) {
  return reinterpret_cast<T*>(::dlsym(RTLD_DEFAULT, name));
}

const pid_t* find_own_id() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pthread_t is the descriptor's address.
  const std::span words(reinterpret_cast<const pid_t*>(::pthread_self()), kSearchedWords);
  // What glibc tells debuggers: bits, count, offset. It is exported since 2.34.
  if (const auto* field = symbol<const std::uint32_t>("_thread_db_pthread_tid")) {
    return words.data() + field[2] / sizeof(pid_t);
  }
  const auto id = static_cast<pid_t>(machine::raw_call(SYS_gettid));
  return std::ranges::count(words, id) == 1 ? &*std::ranges::find(words, id) : nullptr;
}

}  // namespace

std::optional<ThreadLayout> measure_thread_layout() {
  const auto glibc_version = symbol<const char*()>("gnu_get_libc_version");
  if (glibc_version == nullptr || machine::has_shadow_stack()) return std::nullopt;
  const pid_t* id = find_own_id();
  if (id == nullptr || *id != machine::raw_call(SYS_gettid)) return std::nullopt;

  // Not every kernel answers. Before glibc 2.43, the id itself is the marker.
  const pid_t* end_marker = id;
  if (::prctl(PR_GET_TID_ADDRESS, &end_marker) != 0 && ::strverscmp(glibc_version(), "2.43") >= 0) {
    return std::nullopt;
  }
  const auto offset_of = [](const void* field) {
    return static_cast<const char*>(field) - machine::thread_pointer();
  };
  ThreadLayout layout{.id = offset_of(id), .end_marker = offset_of(end_marker)};
  void* robust_list = nullptr;
  if (::syscall(SYS_get_robust_list, 0, &robust_list, &layout.robust_list_size) == 0) {
    layout.robust_list = offset_of(robust_list);
  }
  if (const auto* size = symbol<const unsigned>("__rseq_size"); size != nullptr && *size > 0) {
    layout.rseq = *symbol<const std::ptrdiff_t>("__rseq_offset");
    layout.rseq_size = std::max(*size, kSmallestRseqArea);
  }
  return layout;
}

}  // namespace stepbox::worker
