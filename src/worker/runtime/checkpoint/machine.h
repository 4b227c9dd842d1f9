#pragma once

#include <signal.h>  // NOLINT(modernize-deprecated-headers): siginfo_t is POSIX's.
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

// All that keeping threads needs to know of x86-64 and aarch64. The functions are inlined, since
// they run on whatever small stack a library gave a thread for its signals.
namespace stepbox::worker::machine {

// What a thread was doing when a signal came.
enum class Activity {
  kRunning,
  // In a futex wait with no timeout, which only its own process can end.
  kAsleep,
  // In any other call that blocks.
  kWaiting,
};

#if defined(__x86_64__)

inline constexpr std::uint32_t kRseqSignature = 0x53053053;

// Leaves errno alone, and returns its negative.
[[gnu::always_inline]] inline long raw_call(long number, long a = 0, long b = 0, long c = 0,
                                            long d = 0) {
  register long fourth asm("r10") = d;
  register long fifth asm("r8") = 0;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth)
               : "rcx", "r11", "memory");
  return number;
}

[[gnu::always_inline]] inline char* thread_pointer() {
  char* pointer = nullptr;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

// Does what returning from the handler that was given these arguments does, from any stack.
[[noreturn, gnu::always_inline]] inline void return_from_signal(siginfo_t* /*info*/,
                                                                ucontext_t* context) {
  asm volatile("mov %0, %%rsp; syscall" : : "r"(context), "a"(SYS_rt_sigreturn) : "memory");
  __builtin_unreachable();
}

// `syscall` leaves the address after it in rcx. To restart a call, the kernel steps back over it.
[[gnu::always_inline]] inline Activity activity_of(const ucontext_t& context) {
  const greg_t* registers = context.uc_mcontext.gregs;
  if (registers[REG_RCX] == registers[REG_RIP] + 2) {
    return registers[REG_RAX] == SYS_futex ? Activity::kAsleep : Activity::kWaiting;
  }
  const bool was_ended = registers[REG_RCX] == registers[REG_RIP] && registers[REG_RAX] == -EINTR;
  return was_ended ? Activity::kWaiting : Activity::kRunning;
}

// A new thread has no room for AMX tiles. Given a frame with them, it drops all wide registers.
[[gnu::always_inline]] inline bool has_registers_that_a_new_thread_lacks(
    const ucontext_t& context) {
  constexpr std::size_t kSavedFeaturesAt = 472;
  constexpr std::uint64_t kTileData = std::uint64_t{1} << 18;
  std::uint64_t features = 0;
  std::memcpy(&features,
              reinterpret_cast<const char*>(context.uc_mcontext.fpregs) + kSavedFeaturesAt,
              sizeof features);
  return (features & kTileData) != 0;
}

inline bool has_shadow_stack() {
  constexpr long kArchShstkStatus = 0x5005;
  std::uint64_t features = 0;
  raw_call(SYS_arch_prctl, kArchShstkStatus, reinterpret_cast<long>(&features));
  return (features & 1) != 0;
}

#elif defined(__aarch64__)

inline constexpr std::uint32_t kRseqSignature = 0xd428bc00;

[[gnu::always_inline]] inline long raw_call(long number, long a = 0, long b = 0, long c = 0,
                                            long d = 0) {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = 0;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
  return x0;
}

[[gnu::always_inline]] inline char* thread_pointer() {
  char* pointer = nullptr;
  asm("mrs %0, tpidr_el0" : "=r"(pointer));
  return pointer;
}

[[noreturn, gnu::always_inline]] inline void return_from_signal(siginfo_t* info,
                                                                ucontext_t* /*context*/) {
  asm volatile("mov sp, %0; mov x8, %1; svc 0"
               :
               : "r"(info), "i"(SYS_rt_sigreturn)
               : "x8", "memory");
  __builtin_unreachable();
}

// x8 holds a call's number. To restart the call, the kernel steps back onto its `svc`.
[[gnu::always_inline]] inline Activity activity_of(const ucontext_t& context) {
  constexpr std::uint32_t kSvc = 0xd4000001;
  constexpr std::uint64_t kCallNumbers = 1024;
  const auto& registers = context.uc_mcontext.regs;
  if (registers[8] >= kCallNumbers) return Activity::kRunning;
  const auto* next = reinterpret_cast<const std::uint32_t*>(context.uc_mcontext.pc);
  if (*next == kSvc) return registers[8] == SYS_futex ? Activity::kAsleep : Activity::kWaiting;
  const bool was_ended = static_cast<long>(registers[0]) == -EINTR && next[-1] == kSvc;
  return was_ended ? Activity::kWaiting : Activity::kRunning;
}

[[gnu::always_inline]] inline bool has_registers_that_a_new_thread_lacks(
    const ucontext_t& /*context*/) {
  return false;
}

inline bool has_shadow_stack() {
  constexpr long kGetShadowStackStatus = 74;
  std::uint64_t features = 0;
  raw_call(SYS_prctl, kGetShadowStackStatus, reinterpret_cast<long>(&features));
  return (features & 1) != 0;
}

#else
#error "stepbox runs on x86-64 and aarch64"
#endif

}  // namespace stepbox::worker::machine
