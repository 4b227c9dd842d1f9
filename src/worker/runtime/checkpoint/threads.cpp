#include "worker/runtime/checkpoint/threads.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <utility>

#include "sys/clock.h"
#include "wire/thread_ids.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/checkpoint/machine.h"
#include "worker/runtime/checkpoint/scratch.h"
#include "worker/runtime/checkpoint/thread_layout.h"

namespace stepbox::worker {
namespace {

using namespace std::chrono_literals;
using machine::Activity;
using machine::raw_call;

// glibc's SIGSETXID, which it lets no thread block. Its own functions refuse the number.
constexpr int kParkSignal = 33;
constexpr std::uint64_t kParkSignalSet = std::uint64_t{1} << (kParkSignal - 1);

// How long to wait with no thread arriving. One that never answers should not cost each step that.
constexpr sys::Duration kPatience = 400ms;
constexpr sys::Duration kPatienceAfterFailure = 50ms;
constexpr sys::Duration kLongestParking = 3s;
constexpr sys::Duration kLongestRevival = 1s;

// On the stack of its thread's handler, so there is no bound on their number.
struct Parked {
  Parked* next;
  siginfo_t* info;
  ucontext_t* context;
  char* thread_pointer;
  Activity activity;
  std::uint32_t round;
  std::array<char, 16> name;
  // The new thread's stack, until it returns from the signal.
  alignas(16) std::array<char, 768> first_stack;
};

// The kernel's struct sigaction.
struct RawAction {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long flags;
  void* restorer;
  std::uint64_t mask;
};

using Word = std::atomic<std::uint32_t>;

struct {
  std::optional<ThreadLayout> layout;
  ThreadIds* shim = nullptr;
  // Of the shim's record of a thread's id, from the thread pointer.
  std::ptrdiff_t kernel_id = 0;
  void (*glibc_handler)(int, siginfo_t*, void*) = nullptr;
  bool failed_last_time = false;

  // Odd while threads are to park. Each waits for it to change.
  Word round = 0;
  // Threads in the handler, whether parked or on their way in or out.
  Word inside = 0;
  Word parked = 0;
  Word expected = 0;
  std::atomic<Parked*> first = nullptr;
  std::atomic<bool> met_foreign_thread = false;
} parking;

template <class T>
[[gnu::always_inline]] inline long address(T* pointer) {
  return reinterpret_cast<long>(pointer);
}

[[gnu::always_inline]] inline pid_t* field(char* thread_pointer, std::ptrdiff_t offset) {
  return reinterpret_cast<pid_t*>(thread_pointer + offset);
}

[[gnu::always_inline]] inline void wake(Word& word) {
  raw_call(SYS_futex, address(&word), FUTEX_WAKE_PRIVATE, INT_MAX);
}

void wait_briefly(Word& word, std::uint32_t value) {
  const timespec moment{0, 200'000};
  raw_call(SYS_futex, address(&word), FUTEX_WAIT_PRIVATE, value, address(&moment));
}

[[gnu::always_inline]] inline void wait_for_release(std::uint32_t round) {
  while (parking.round == round) {
    raw_call(SYS_futex, address(&parking.round), FUTEX_WAIT_PRIVATE, round);
  }
}

[[gnu::always_inline]] inline pid_t kernel_id_at(char* thread_pointer) {
  const pid_t id = *field(thread_pointer, parking.kernel_id);
  return id != 0 ? id : *field(thread_pointer, parking.layout->id);
}

[[gnu::always_inline]] inline void park(std::uint32_t round, siginfo_t* info, ucontext_t* context) {
  Parked self;  // NOLINT(cppcoreguidelines-pro-type-member-init): the stack needs no value.
  self.round = round;
  self.info = info;
  self.context = context;
  self.thread_pointer = machine::thread_pointer();
  self.activity = machine::activity_of(*context);
  if (kernel_id_at(self.thread_pointer) != raw_call(SYS_gettid)) {
    parking.met_foreign_thread = true;  // Made by a bare clone, so its needs are unknown.
    return;
  }
  // A thread that returns here is signalled again, a little further on.
  if (self.activity == Activity::kRunning &&
      machine::has_registers_that_a_new_thread_lacks(*context)) {
    return;
  }
  raw_call(SYS_prctl, PR_GET_NAME, address(self.name.data()));
  self.next = parking.first;
  while (!parking.first.compare_exchange_weak(self.next, &self)) {
  }
  if (++parking.parked >= parking.expected) wake(parking.parked);
  wait_for_release(round);
}

[[gnu::no_sanitize_address]] void on_park_signal(int number, siginfo_t* info, void* context) {
  if (info->si_code == SI_TKILL) {
    parking.glibc_handler(number, info, context);
    return;
  }
  ++parking.inside;
  if (const std::uint32_t round = parking.round; round % 2 == 1) {
    park(round, info, static_cast<ucontext_t*>(context));
  }
  --parking.inside;
}

// Each time, since glibc puts its own there when the first thread starts.
void install_handler() {
  RawAction action{};
  raw_call(SYS_rt_sigaction, kParkSignal, 0, address(&action), sizeof action.mask);
  if (action.handler == on_park_signal) return;
  if ((action.flags & SA_SIGINFO) == 0) {
    parking.met_foreign_thread = true;  // glibc has never started a thread.
    return;
  }
  parking.glibc_handler = action.handler;
  // It keeps glibc's way back from a handler. Runtimes with small stacks need SA_ONSTACK.
  action.handler = on_park_signal;
  action.flags |= SA_RESTART | SA_ONSTACK;
  action.mask = UINT64_MAX;
  raw_call(SYS_rt_sigaction, kParkSignal, address(&action), 0, sizeof action.mask);
}

void mask_park_signal(int how) {
  raw_call(SYS_rt_sigprocmask, how, address(&kParkSignalSet), 0, sizeof kParkSignalSet);
}

bool is_park_signal_pending() {
  std::uint64_t pending = 0;
  raw_call(SYS_rt_sigpending, address(&pending), sizeof pending);
  return (pending & kParkSignalSet) != 0;
}

// Leaves out long gaps between two readings. The process was then stopped or had no core, and the
// other threads are not to blame.
class Wait {
 public:
  sys::Duration so_far() {
    const sys::Instant now = sys::Clock::now();
    return total_ += std::min<sys::Duration>(now - std::exchange(last_, now), 5ms);
  }

 private:
  sys::Instant last_ = sys::Clock::now();
  sys::Duration total_{};
};

// Confined code cannot list its threads. It need not: the kernel gives a signal for the process to
// a thread that does not block it, and those that are parked do.
bool gather_threads() {
  const sys::Duration patience = parking.failed_last_time ? kPatienceAfterFailure : kPatience;
  const sys::Instant start = sys::Clock::now();
  Wait since_arrival;
  for (std::uint32_t before = 0; !parking.met_foreign_thread;) {
    // In this order: a thread that is parked can neither end nor start another.
    const std::uint32_t parked = parking.parked;
    const std::optional<std::uint64_t> others = count_other_threads();
    if (!others) return false;
    if (parked == *others) return true;

    if (std::exchange(before, parked) != parked) since_arrival = {};
    const sys::Duration waited = since_arrival.so_far();
    if (waited > patience || sys::Clock::now() - start > kLongestParking) return false;
    parking.expected = static_cast<std::uint32_t>(*others);
    if (!is_park_signal_pending()) {
      for (std::uint64_t sent = parked; sent < *others && parking.parked < *others; ++sent) {
        if (::kill(::getpid(), kParkSignal) != 0 && errno != EINTR) return false;
      }
    }
    if (const std::uint32_t arrived = parking.parked; arrived < *others) {
      wait_briefly(parking.parked, arrived);
    }
  }
  return false;
}

// Threads of the last round may not have had a turn to leave yet.
bool wait_until_handler_is_empty() {
  Wait wait;
  for (int turn = 0; parking.inside != 0; ++turn) {
    if (wait.so_far() > kPatience) return false;
    if (turn < 20) {
      ::sched_yield();
    } else {
      wait_briefly(parking.round, parking.round);
    }
  }
  return true;
}

void release_threads() {
  // Signals to spare would end the waits of threads for nothing.
  const timespec at_once{};
  siginfo_t info;
  while (raw_call(SYS_rt_sigtimedwait, address(&kParkSignalSet), address(&info), address(&at_once),
                  sizeof kParkSignalSet) == kParkSignal) {
    if (info.si_code == SI_TKILL && parking.glibc_handler != nullptr)
      on_park_signal(kParkSignal, &info, nullptr);
  }
  ++parking.round;
  wake(parking.round);
  mask_park_signal(SIG_UNBLOCK);
}

// A fork and a new thread both start without one.
[[gnu::always_inline]] inline void register_robust_list(char* thread_pointer) {
  const ThreadLayout& layout = *parking.layout;
  if (layout.robust_list_size == 0) return;
  raw_call(SYS_set_robust_list, address(thread_pointer + layout.robust_list),
           static_cast<long>(layout.robust_list_size));
}

// Returning from the signal restores the registers, the signal mask and the signal stack.
[[gnu::no_sanitize_address]] int run_revived(void* argument) {
  const Parked& self = *static_cast<const Parked*>(argument);
  const ThreadLayout& layout = *parking.layout;
  register_robust_list(self.thread_pointer);
  if (layout.rseq_size > 0 && raw_call(SYS_rseq, address(self.thread_pointer + layout.rseq),
                                       layout.rseq_size, 0, machine::kRseqSignature) != 0) {
    constexpr pid_t kRegistrationFailed = -2;
    field(self.thread_pointer, layout.rseq)[1] = kRegistrationFailed;  // Its cpu_id.
  }
  raw_call(SYS_prctl, PR_SET_NAME, address(self.name.data()));
  parking.shim->watch_for_end();
  wait_for_release(self.round);
  --parking.inside;
  machine::return_from_signal(self.info, self.context);
}

template <class Test>
bool all_parked(Test test) {
  for (const Parked* thread = parking.first; thread != nullptr; thread = thread->next) {
    if (!test(thread->activity)) return false;
  }
  return true;
}

}  // namespace

bool prepare_to_keep_threads() {
  parking.shim = static_cast<ThreadIds*>(::dlsym(RTLD_DEFAULT, "stepbox_thread_ids"));
  if (parking.shim != nullptr) parking.layout = measure_thread_layout();
  if (!parking.layout) return false;
  char* const self = machine::thread_pointer();
  const std::ptrdiff_t from_handle = address(self) - static_cast<long>(::pthread_self());
  parking.shim->id_offset = from_handle + parking.layout->id;
  if (parking.layout->robust_list_size > 0) {
    parking.shim->robust_list_offset = from_handle + parking.layout->robust_list;
  }
  parking.kernel_id = address(parking.shim->kernel_id_of(::pthread_self())) - address(self);
  return true;
}

pid_t kernel_id_of(pthread_t thread) {
  const auto distance = static_cast<std::ptrdiff_t>(thread - ::pthread_self());
  return kernel_id_at(machine::thread_pointer() + distance);
}

ParkedThreads::ParkedThreads(bool others) {
  succeeded_ = parking.layout && !others;
  if (!parking.layout || !others || !wait_until_handler_is_empty()) return;
  parking.first = nullptr;
  parking.parked = 0;
  parking.met_foreign_thread = false;
  install_handler();
  mask_park_signal(SIG_BLOCK);
  ++parking.round;
  succeeded_ = holds_threads_ = gather_threads();
  parking.failed_last_time = !succeeded_;
  if (!succeeded_) release_threads();
}

ParkedThreads::~ParkedThreads() {
  if (holds_threads_) release_threads();
}

std::uint64_t ParkedThreads::count() const { return holds_threads_ ? parking.parked.load() : 0; }

bool ParkedThreads::were_all_blocked() const {
  return !holds_threads_ ||
         all_parked([](Activity activity) { return activity != Activity::kRunning; });
}

bool ParkedThreads::were_all_asleep() const {
  return !holds_threads_ ||
         all_parked([](Activity activity) { return activity == Activity::kAsleep; });
}

pid_t fork_unnoticed(int exit_signal) {
  const long child = raw_call(SYS_clone, exit_signal);
  if (child < 0) errno = static_cast<int>(-child);
  return child < 0 ? -1 : static_cast<pid_t>(child);
}

pid_t fork_keeping_id() {
  if (!parking.layout) return ::fork();
  pid_t* const id = field(machine::thread_pointer(), parking.layout->id);
  const pid_t old_id = *id;
  const pid_t child = ::fork();
  if (child == 0) *id = old_id;
  return child;
}

void revive_main_thread() {
  if (!parking.layout) return;
  static pid_t kept = 0;
  char* const self = machine::thread_pointer();
  *field(self, parking.kernel_id) =
      static_cast<pid_t>(raw_call(SYS_set_tid_address, address(self + parking.layout->end_marker)));
  register_robust_list(self);
  kept = *field(self, parking.layout->id);
  parking.shim->kept = &kept;
  parking.shim->kept_count = 1;
}

bool ParkedThreads::revive() const {
  constexpr int kFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                         CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  // Never destroyed, since a thread may be reading it as the process exits.
  static union Kept {
    ScratchList<pid_t> ids{};
    ~Kept() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
  } list;
  ScratchList<pid_t>& kept = list.ids;
  kept.clear();
  const auto keep_id = [&](char* pointer) { kept.push_back(*field(pointer, parking.layout->id)); };
  keep_id(machine::thread_pointer());
  // A new thread takes this mask, and must handle no signal on its small first stack.
  const std::uint64_t all = UINT64_MAX;
  std::uint64_t previous = 0;
  raw_call(SYS_rt_sigprocmask, SIG_SETMASK, address(&all), address(&previous), sizeof all);
  for (Parked* thread = parking.first; thread != nullptr; thread = thread->next) {
    char* const pointer = thread->thread_pointer;
    keep_id(pointer);
    const sys::Instant deadline = sys::Clock::now() + kLongestRevival;
    // The threads of the worker that was killed may still count against a limit of the machine.
    while (::clone(run_revived, thread->first_stack.data() + thread->first_stack.size(), kFlags,
                   thread, field(pointer, parking.kernel_id), pointer,
                   field(pointer, parking.layout->end_marker)) < 0) {
      if (sys::Clock::now() > deadline) return false;
      wait_briefly(parking.round, parking.round);
    }
  }
  parking.shim->kept = kept.begin();
  parking.shim->kept_count = kept.size();
  raw_call(SYS_rt_sigprocmask, SIG_SETMASK, address(&previous), 0, sizeof previous);
  return true;
}

}  // namespace stepbox::worker
