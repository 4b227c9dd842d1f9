// Forks with every thread, generation after generation, with no Python and no confinement. It needs
// only the shim, so that it can be cross-compiled and run on an emulated machine.

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "worker/runtime/checkpoint/threads.h"

namespace {

using namespace stepbox::worker;

std::atomic<bool> done = false;
std::atomic<int> holders = 0;
std::recursive_mutex contended;
std::shared_mutex shared;
long first_count = 0;
long second_count = 0;
thread_local int own_number = 0;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  ::_exit(1);
}

void take_locks() {
  while (!done) {
    const std::lock_guard outer(contended);
    const std::lock_guard inner(contended);
    const std::lock_guard writing(shared);
    require(first_count++ == second_count, "a lock excludes");
    ++second_count;
  }
}

void compute(int number) {
  own_number = number;
  for (double sum = 0, turns = 0; !done; sum += 0.5, ++turns) {
    require(sum * 2 == turns && own_number == number, "registers and thread-locals are kept");
    void* volatile block = std::malloc(100'000);
    std::free(block);
  }
}

void start_and_join() {
  while (!done) std::thread([] {}).join();
}

void hold_lock_throughout() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  ::pthread_mutex_lock(&mutex);
  ++holders;
  while (!done) ::usleep(1000);
  require(::pthread_mutex_unlock(&mutex) == 0, "a lock knows its owner");
  require(::pthread_kill(::pthread_self(), 0) == 0, "a thread knows its id");
}

// Returns in the copy. The original waits for it, and passes its status on.
void become_copy() {
  const ParkedThreads threads(true);
  require(threads.succeeded(), "all threads are parked");
  const pid_t child = fork_unnoticed(SIGCHLD);
  require(child >= 0, "the fork works");
  if (int status = 0; child > 0) {
    ::waitpid(child, &status, 0);
    ::_exit(status == 0 ? 0 : 1);
  }
  ::alarm(60);
  revive_main_thread();
  require(threads.revive(), "all threads are back");
}

}  // namespace

int main(int count, char** arguments) {
  require(prepare_to_keep_threads(), "threads can be kept here");
  std::vector<std::thread> threads;
  for (auto* work : {take_locks, take_locks, start_and_join, hold_lock_throughout}) {
    threads.emplace_back(work);
  }
  for (const int number : {1, 2}) threads.emplace_back(compute, number);
  while (holders == 0) ::usleep(1000);
  const long generations = count > 1 ? std::strtol(arguments[1], nullptr, 10) : 20;
  for (long generation = 0; generation < generations; ++generation) {
    become_copy();
    ::usleep(1000);
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
  std::printf("%ld generations kept their threads\n", generations);
}
