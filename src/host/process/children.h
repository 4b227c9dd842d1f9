#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "sys/clock.h"
#include "sys/proc_files.h"

namespace stepbox::host {

// All that one worker's code has started, however far down and whoever its parent is now.
//
// They are known by their kernel session (setsid(2)). A process is born into its parent's, and can
// leave it only for a new one, which it must ask for at the gate. The worker leads a session, and
// so does each standby. The gate also sees each fork, so /proc need be scanned only after one.
//
// Under a shell, a job is a process that an earlier step has left, or one that a job has started.
//
// Any thread may call it. The methods that scan are not for the supervisor's thread.
class Children {
 public:
  struct Child {
    pid_t pid = 0;
    sys::ProcessFacts facts;
    sys::Instant first_seen;
    // It may not have left its parent's memory yet, as after vfork(2).
    bool may_borrow_memory = false;
    // `pid`, unless its main thread has ended. /proc shows memory and files only for a live one.
    pid_t live_thread = 0;
    bool is_job = false;
  };

  enum class Verdict { kAllowed, kAllowedWhileFrozen, kRefused, kNeedsScan };

  explicit Children(pid_t worker);

  pid_t worker() const { return worker_; }
  // Whether a thread or process is the worker's or a child's.
  bool owns(pid_t task);

  // For the gate. `allow` lets the call go on, and says whether the caller was still waiting.
  struct Fork {
    pid_t caller = 0;
    pid_t process = 0;
    bool shares_memory = false;
    sys::Instant asked;
  };
  Verdict ask_fork(const Fork& fork, std::optional<std::uint64_t> limit,
                   const std::function<bool()>& allow);
  void allow_session(pid_t process, const std::function<bool()>& allow);
  // Does what kill(2) would for `caller`, within the tree. Returns an errno, or 0.
  int send_signal(pid_t caller, pid_t target, int number);
  // Of the whole tree. `process` is counted even if no scan has found it yet.
  std::uint64_t count_threads(pid_t process);
  // Half of the room is taken by forks that may long have ended.
  bool is_scan_advised(std::optional<std::uint64_t> limit);

  // Gives up a checkpoint's copy. False unless it is alone in a session of its own.
  bool release_standby(pid_t pid);
  // A checkpoint's fork has made something else.
  void expect_stray();

  // These reach the children that are known. scan() does the same to those that it finds.
  void freeze();
  void thaw();
  void kill(bool for_good = true);

  // The worker is frozen while its jobs run, until thaw().
  void note_worker_rests();
  // Freezes it again if so. A job can thaw it by SIGCONT, or by orphaning its process group.
  void keep_worker_at_rest();

  // A step begins: all that are known are jobs from now on.
  void mark_jobs();
  // As kill(), but it freezes the jobs. Their calls wait at the gate until resume() or kill().
  void kill_all_but_jobs();
  bool is_sparing_jobs();
  // Thaws them, as the children of `worker`. False if they were not spared.
  bool resume(pid_t worker);

  // Of those that were alive at the last scan.
  std::vector<pid_t> live_threads();
  // The same and the worker, after a scan if one is needed.
  std::vector<pid_t> with_worker();
  bool may_exist();
  // Spares a scan after a short command. It reads no file.
  void forget_reaped();
  // A fork may have made a child that no scan has found, or a session may have become empty.
  bool needs_scan();
  bool has_births();
  // Of the known children alone.
  sys::Duration cpu_time();

  // Returns the children that are alive, or are yet to be reaped.
  std::vector<Child> scan();
  // Scans until a freeze or a kill has reached every child.
  void catch_up();
  // Kills all, and waits a while for them to exit. If `for_good`, the worker has been killed too.
  // Otherwise it may start others afterwards.
  void end_all(bool for_good);
  // The same wait, after kill_all_but_jobs().
  void await_ends(bool for_good);
  // These name children for a message. The first, those that a kill has found alive since its last
  // call. The second scans.
  std::vector<std::string> take_killed();
  std::vector<std::string> names();

 private:
  enum class Mode { kRunning, kFrozen, kKilled };

  // A caller that computes on shows no sign that its fork has returned. After this long, its child
  // is taken to be among those that a scan finds.
  static constexpr std::chrono::milliseconds kLongestFork{250};

  // A fork that was allowed, and whose child no scan is sure to have seen.
  struct Birth {
    std::uint64_t number;
    pid_t caller;
    pid_t session;
    sys::Instant at;
    bool has_returned = false;
  };

  static std::optional<sys::ProcessFacts> facts_of(pid_t pid);
  static std::string name_of(const Child& child);
  static bool reads_as_its_parent(pid_t child, pid_t parent);

  // These need the lock.
  bool has(pid_t task) const;
  bool has_session(pid_t number) const;
  void signal(pid_t pid, int number) const;
  bool is_spared(const Child& child) const { return spares_jobs_ && child.is_job; }
  bool is_job(pid_t pid, const std::map<pid_t, Child>& found) const;
  void apply_mode(const Child& child);
  std::uint64_t count_alive() const;
  void forget_empty_sessions(std::uint64_t last_before_scan);

  // False if one may be alive still.
  bool scan_finds_none(bool for_good);
  std::vector<std::uint64_t> births_that_have_returned();
  bool follow_caller(std::uint64_t birth_number, pid_t session);

  std::atomic<pid_t> worker_;
  // Taken before `mutex_`, and held for a whole scan.
  std::mutex scanning_;

  std::mutex mutex_;
  Mode mode_ = Mode::kRunning;
  bool worker_rests_ = false;
  // Only in Mode::kKilled.
  bool spares_jobs_ = false;
  // The worker has been killed too, so nothing may end Mode::kKilled.
  bool is_final_ = false;
  // Counts births and new sessions.
  std::uint64_t last_number_ = 0;
  struct KernelSession {
    std::uint64_t last_number = 0;
    bool has_forked = false;
    // Never the worker's, whose members are told apart by their parents.
    bool is_jobs = false;
    // Its leader had started by then.
    std::uint64_t begun = sys::ticks_since_boot();
  };
  std::map<pid_t, KernelSession> sessions_;
  std::vector<Birth> births_;
  std::map<pid_t, sys::Instant> last_vforks_;
  std::map<pid_t, Child> known_;
  sys::Instant last_scan_began_;
  std::map<pid_t, std::string> killed_;
};

// "2 child processes: sleep (pid 12), cat (pid 13)".
std::string list_children(const std::vector<std::string>& names);

}  // namespace stepbox::host
