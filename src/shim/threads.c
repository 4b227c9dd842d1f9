// A thread that comes back from a checkpoint has a new id in the kernel. glibc goes on knowing it
// by the old one, since the locks that it holds record that. So these stand in front of the calls
// in which glibc would hand the old id to the kernel.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): libc dictates the name.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/next.h"
#include "wire/thread_ids.h"

enum {
  kCancelSignal = 32,
  kSetIdSignal = 33,
  kNameSize = 16,
  // The kernel gives no id from here up, and a lock has room for 256 times as many.
  kIdLimit = 1 << 22,
};

static __thread pid_t own_kernel_id __attribute__((tls_model("initial-exec")));
static pthread_key_t end_key;

// A variable of this kind is at the same distance from every thread's pthread_t.
static pid_t* kernel_id_of(pthread_t thread) {
  return (pid_t*)((uintptr_t)thread + ((uintptr_t)&own_kernel_id - (uintptr_t)pthread_self()));
}

static void watch_for_end(void) { pthread_setspecific(end_key, (void*)1); }

EXPORTED struct ThreadIds stepbox_thread_ids = {.kernel_id_of = kernel_id_of,
                                                .watch_for_end = watch_for_end};

static pid_t* libc_id_of(pthread_t thread) {
  return (pid_t*)((char*)thread + stepbox_thread_ids.id_offset);
}

// The kernel frees the robust mutexes of a thread that ends, if they name it. It finds them in a
// list that the thread keeps, and so does this.
static void give_up_old_id(void* round) {
  // In the last round, since other destructors may take locks.
  if ((uintptr_t)round < PTHREAD_DESTRUCTOR_ITERATIONS) {
    pthread_setspecific(end_key, (char*)round + 1);
    return;
  }
  if (own_kernel_id == 0) return;
  pid_t* const id = libc_id_of(pthread_self());
  struct robust_list_head* const head =
      (struct robust_list_head*)((char*)pthread_self() + stepbox_thread_ids.robust_list_offset);
  struct robust_list* entry = stepbox_thread_ids.robust_list_offset ? &head->list : NULL;
  while (entry != NULL &&
         (entry = (struct robust_list*)((uintptr_t)entry->next & ~1UL)) != &head->list) {
    __atomic_fetch_xor((pid_t*)((char*)entry + head->futex_offset), *id ^ own_kernel_id,
                       __ATOMIC_RELAXED);
  }
  *id = own_kernel_id;
  own_kernel_id = 0;
}

static void forget_ids_in_child(void) {
  own_kernel_id = 0;
  stepbox_thread_ids.kept_count = 0;
}

// The key is made early, since setting one of the first 32 does not allocate.
__attribute__((constructor)) static void prepare_thread_ids(void) {
  pthread_key_create(&end_key, give_up_old_id);
  pthread_atfork(NULL, NULL, forget_ids_in_child);
}

static int error_in(long result) { return result < 0 ? errno : 0; }

// New threads

struct Start {
  void* (*function)(void*);
  void* argument;
};

static int is_kept(pid_t id) {
  for (size_t i = 0; i < stepbox_thread_ids.kept_count; ++i) {
    if (stepbox_thread_ids.kept[i] == id) return 1;
  }
  return 0;
}

// The kernel may give this thread the id that a revived one goes by, and with it that one's locks.
static void* start_with_own_id(void* argument) {
  const struct Start start = *(struct Start*)argument;
  pid_t* const id = libc_id_of(pthread_self());
  if (own_kernel_id == 0 && is_kept(*id)) {
    pid_t other = own_kernel_id = *id;
    while (is_kept(other)) other += kIdLimit;
    *id = other;
    watch_for_end();
  }
  free(argument);
  return start.function(start.argument);
}

FIND_IN_LIBC(pthread_create)
EXPORTED int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                            void* (*function)(void*), void* argument) {
  struct Start* start = NULL;
  if (stepbox_thread_ids.kept_count > 0) {
    start = malloc(sizeof *start);
    if (start == NULL) return EAGAIN;
    *start = (struct Start){function, argument};
  }
  const int error = LIBC(pthread_create)(thread, attributes, start ? start_with_own_id : function,
                                         start ? start : argument);
  // It also says EAGAIN for a stack that it cannot map, and errno is then ENOMEM.
  if (error == EAGAIN) report_failure(&(struct FailedCall){"thread", {{0}}}, errno);
  if (error != 0) free(start);
  return error;
}

// The kernel finds the owner of a priority-inheriting mutex by its id. An ordinary mutex differs
// only under real-time scheduling, which confinement refuses.
FIND_IN_LIBC(pthread_mutex_init)
EXPORTED int pthread_mutex_init(pthread_mutex_t* mutex, const pthread_mutexattr_t* attributes) {
  int protocol = PTHREAD_PRIO_NONE;
  if (attributes != NULL) pthread_mutexattr_getprotocol(attributes, &protocol);
  if (protocol != PTHREAD_PRIO_INHERIT) return LIBC(pthread_mutex_init)(mutex, attributes);
  pthread_mutexattr_t plain = *attributes;
  pthread_mutexattr_setprotocol(&plain, PTHREAD_PRIO_NONE);
  return LIBC(pthread_mutex_init)(mutex, &plain);
}

// Calls about a thread. Each begins with this, and goes on only for a thread with two ids.

#define KERNEL_ID_OR_LIBC(name, ...)      \
  const pid_t id = *kernel_id_of(thread); \
  if (id == 0) return LIBC(name)(__VA_ARGS__)

// As in glibc, it is no error if the thread has just ended.
static int send_signal(pid_t id, int number) {
  int error = EINTR;
  while (error == EINTR) error = error_in(syscall(SYS_tgkill, getpid(), id, number));
  return error == ESRCH ? 0 : error;
}

static int is_reserved(int number) { return number == kCancelSignal || number == kSetIdSignal; }

FIND_IN_LIBC(pthread_kill)
EXPORTED int pthread_kill(pthread_t thread, int number) {
  for (;;) {
    const pid_t id = *kernel_id_of(thread);
    const int error = id == 0 || is_reserved(number) ? LIBC(pthread_kill)(thread, number)
                                                     : send_signal(id, number);
    // A checkpoint may have been taken while the call waited at the gate.
    if (error == 0 || *kernel_id_of(thread) == id) return error;
  }
}

#ifdef __GLIBC__

FIND_IN_LIBC(pthread_sigqueue)
EXPORTED int pthread_sigqueue(pthread_t thread, int number, const union sigval value) {
  KERNEL_ID_OR_LIBC(pthread_sigqueue, thread, number, value);
  siginfo_t info = {.si_signo = number, .si_code = SI_QUEUE};
  info.si_pid = getpid();
  info.si_uid = getuid();
  info.si_value = value;
  if (is_reserved(number)) return EINVAL;
  return error_in(syscall(SYS_rt_tgsigqueueinfo, getpid(), id, number, &info));
}

// glibc marks the thread, and sends a signal only to one that is waiting.
FIND_IN_LIBC(pthread_cancel)
EXPORTED int pthread_cancel(pthread_t thread) {
  KERNEL_ID_OR_LIBC(pthread_cancel, thread);
  // Its signal would cancel the thread that has the old id now.
  if (syscall(SYS_tgkill, getpid(), *libc_id_of(thread), 0) == 0) return ESRCH;
  const int error = LIBC(pthread_cancel)(thread);
  return error == ESRCH ? send_signal(id, kCancelSignal) : error;
}

FIND_IN_LIBC(pthread_getaffinity_np)
EXPORTED int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t* set) {
  KERNEL_ID_OR_LIBC(pthread_getaffinity_np, thread, size, set);
  return error_in(sched_getaffinity(id, size, set));
}

FIND_IN_LIBC(pthread_setaffinity_np)
EXPORTED int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t* set) {
  KERNEL_ID_OR_LIBC(pthread_setaffinity_np, thread, size, set);
  return error_in(sched_setaffinity(id, size, set));
}

FIND_IN_LIBC(pthread_getschedparam)
EXPORTED int pthread_getschedparam(pthread_t thread, int* policy, struct sched_param* param) {
  KERNEL_ID_OR_LIBC(pthread_getschedparam, thread, policy, param);
  return error_in((*policy = sched_getscheduler(id)) < 0 ? -1 : sched_getparam(id, param));
}

FIND_IN_LIBC(pthread_setschedparam)
EXPORTED int pthread_setschedparam(pthread_t thread, int policy, const struct sched_param* param) {
  KERNEL_ID_OR_LIBC(pthread_setschedparam, thread, policy, param);
  return error_in(sched_setscheduler(id, policy, param));
}

FIND_IN_LIBC(pthread_setschedprio)
EXPORTED int pthread_setschedprio(pthread_t thread, int priority) {
  KERNEL_ID_OR_LIBC(pthread_setschedprio, thread, priority);
  return error_in(sched_setparam(id, &(struct sched_param){priority}));
}

// A thread's clock has the complement of its id above three bits that give its kind.
FIND_IN_LIBC(pthread_getcpuclockid)
EXPORTED int pthread_getcpuclockid(pthread_t thread, clockid_t* clock) {
  KERNEL_ID_OR_LIBC(pthread_getcpuclockid, thread, clock);
  *clock = (clockid_t)(~(unsigned)id << 3U | 6U);
  return 0;
}

EXPORTED pid_t pthread_gettid_np(pthread_t thread) {
  clockid_t clock = 0;
  return pthread_getcpuclockid(thread, &clock) == 0 ? ~(clock >> 3) : -1;
}

// Reads the name, or with `O_WRONLY` writes it. Returns the count of bytes, or -1.
static ssize_t exchange_name(pid_t id, int access, char* name, size_t size) {
  char path[48];
  snprintf(path, sizeof path, "/proc/self/task/%d/comm", id);
  const int file = open(path, access | O_CLOEXEC);
  if (file < 0) return -1;
  const ssize_t count = access == O_WRONLY ? write(file, name, size) : read(file, name, size);
  close(file);
  return count;
}

// For its own name, a thread needs no id.
FIND_IN_LIBC(pthread_getname_np)
EXPORTED int pthread_getname_np(pthread_t thread, char* name, size_t size) {
  if (thread == pthread_self() || size < kNameSize) {
    return LIBC(pthread_getname_np)(thread, name, size);
  }
  KERNEL_ID_OR_LIBC(pthread_getname_np, thread, name, size);
  const ssize_t count = exchange_name(id, O_RDONLY, name, size);
  if (count > 0) name[count - 1] = '\0';
  return error_in(count);
}

FIND_IN_LIBC(pthread_setname_np)
EXPORTED int pthread_setname_np(pthread_t thread, const char* name) {
  if (thread == pthread_self() || strlen(name) >= kNameSize) {
    return LIBC(pthread_setname_np)(thread, name);
  }
  KERNEL_ID_OR_LIBC(pthread_setname_np, thread, name);
  return error_in(exchange_name(id, O_WRONLY, (char*)name, strlen(name)));
}

// Only glibc knows a thread's stack, and it asks the kernel for the affinity too. So it is shown
// the kernel's id: by a thread for a moment, and in a copy of the descriptor for any other.
FIND_IN_LIBC(pthread_getattr_np)
EXPORTED int pthread_getattr_np(pthread_t thread, pthread_attr_t* attributes) {
  KERNEL_ID_OR_LIBC(pthread_getattr_np, thread, attributes);
  const pid_t old_id = *libc_id_of(thread);
  void* copy = NULL;
  if (thread != pthread_self()) {
    const uint32_t* size = dlsym(RTLD_DEFAULT, "_thread_db_sizeof_pthread");  // Since glibc 2.34.
    if (size == NULL) return ESRCH;
    if (posix_memalign(&copy, 64, *size) != 0) return ENOMEM;
    thread = (pthread_t)memcpy(copy, (void*)thread, *size);
  }
  *libc_id_of(thread) = id;
  const int error = LIBC(pthread_getattr_np)(thread, attributes);
  *libc_id_of(thread) = old_id;
  free(copy);
  return error;
}

// glibc repeats a change of user or group in each thread, and would pass over the revived ones in
// silence. So with those, only a call that changes nothing goes on, as for an ordinary user.

static int has_other_revived_threads(void) { return stepbox_thread_ids.kept_count > 1; }

static int changes_ids(int (*get)(id_t*, id_t*, id_t*), const id_t* wanted, size_t count) {
  id_t held[3] = {0};
  get(&held[0], &held[1], &held[2]);
  int changes = held[0] != held[1] || held[1] != held[2];
  for (size_t i = 0; i < count; ++i) changes |= wanted[i] != (id_t)-1 && wanted[i] != held[0];
  return changes;
}

#define SET_IDS(name, get, parameters, ...)                                                 \
  FIND_IN_LIBC(name)                                                                        \
  EXPORTED int name parameters {                                                            \
    const id_t ids[] = {__VA_ARGS__};                                                       \
    if (!has_other_revived_threads() || !changes_ids(get, ids, sizeof ids / sizeof *ids)) { \
      return LIBC(name)(__VA_ARGS__);                                                       \
    }                                                                                       \
    return errno = EPERM, -1;                                                               \
  }

SET_IDS(setuid, getresuid, (id_t id), id)
SET_IDS(seteuid, getresuid, (id_t id), id)
SET_IDS(setreuid, getresuid, (id_t real, id_t effective), real, effective)
SET_IDS(setresuid, getresuid, (id_t real, id_t effective, id_t saved), real, effective, saved)
SET_IDS(setgid, getresgid, (id_t id), id)
SET_IDS(setegid, getresgid, (id_t id), id)
SET_IDS(setregid, getresgid, (id_t real, id_t effective), real, effective)
SET_IDS(setresgid, getresgid, (id_t real, id_t effective, id_t saved), real, effective, saved)

FIND_IN_LIBC(setgroups)
EXPORTED int setgroups(size_t count, const gid_t* groups) {
  return has_other_revived_threads() ? (errno = EPERM, -1) : LIBC(setgroups)(count, groups);
}

#endif
