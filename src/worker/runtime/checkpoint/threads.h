#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>

// A fork that keeps every thread. A signal parks each of the others in its handler, by which time
// the kernel has saved the thread's whole state on its stack. The copy starts a new thread for each
// of them, which returns from that signal. Nothing here knows of Python.
//
// Each thread keeps the id by which glibc knows it, so no lock has to be found or changed. The shim
// gives the kernel the new id (src/shim/threads.c).
namespace stepbox::worker {

// Once, before confinement. Until then, and where this returns false, no thread can be parked.
bool prepare_to_keep_threads();

// Of a thread that is alive. Only after prepare_to_keep_threads has succeeded.
pid_t kernel_id_of(pthread_t thread);

// Holds all other threads still for its lifetime. A parked thread may hold any lock, so meanwhile
// the main thread must not call malloc, stdio, the dynamic loader or Python.
class ParkedThreads {
 public:
  // On the main thread. Gives up on a thread that does not answer. With no `others`, it is quick.
  explicit ParkedThreads(bool others);
  ParkedThreads(const ParkedThreads&) = delete;
  ParkedThreads& operator=(const ParkedThreads&) = delete;
  ~ParkedThreads();

  // If not, all of them are running again, and nothing below may be called.
  bool succeeded() const { return succeeded_; }

  std::uint64_t count() const;
  // None was running, so none is inside malloc.
  bool were_all_blocked() const;
  // Each is waiting for another thread, and none for a descriptor or a clock.
  bool were_all_asleep() const;

  // In a copy. Starts the threads, which stay parked. False if one could not be started.
  bool revive() const;

 private:
  bool succeeded_ = false;
  bool holds_threads_ = false;
};

// As fork(2), with no at-fork handlers: the libraries are not to know.
pid_t fork_unnoticed(int exit_signal);

// glibc's fork, after which the main thread still owns the locks that it held.
pid_t fork_keeping_id();

// In a copy that goes on, before any other thread does: tells the shim the main thread's new id.
void revive_main_thread();

}  // namespace stepbox::worker
