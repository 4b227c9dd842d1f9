#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "host/launch/launcher.h"
#include "host/loop/supervisor.h"
#include "host/network/broker.h"
#include "stepbox/policy.h"

namespace stepbox::host {

// One template, its supervisor, and the sessions made from it.
class Pool {
 public:
  // Waits until the template is ready.
  static std::shared_ptr<Pool> open(PoolSettings settings);
  ~Pool();

  // Closes its sessions too.
  void close();

  const std::vector<Protection>& protections() const { return protections_; }
  bool warns_of_missing_protections() const { return is_best_effort_; }
  bool grants_processes() const { return grants_processes_; }
  bool grants_shell() const { return grants_shell_; }
  bool has_own_mounts() const { return has_own_mounts_; }
  bool hides_files() const { return hides_files_; }
  // For a session, with the folders that confine.h names. Empty without processes.
  std::string make_private_folder();
  // For a new worker. Empty without processes or a list of hosts.
  std::shared_ptr<NetworkBroker> make_broker(std::shared_ptr<const confine::CallerView> view,
                                             const std::string& private_folder) const;
  bool can_fork() const { return can_fork_; }
  static const char* why_no_forks();

  // In a forked host, the pool and its sessions belong to the parent: they must be neither used
  // nor destroyed.
  bool is_inherited() const;
  void require_own() const;

  Supervisor& supervisor() { return supervisor_; }
  Launcher& launcher() { return *launcher_; }
  // A session, which is closed with the pool. It depends on its pool, and not the reverse.
  struct Member {
    virtual ~Member() = default;
    virtual void close() = 0;
  };
  void enrol(std::weak_ptr<Member> member);

 private:
  explicit Pool(PoolSettings settings);

  const unsigned fork_depth_;
  const bool is_best_effort_;
  const bool grants_processes_;
  const bool grants_shell_;
  const std::shared_ptr<const NetworkTerms> network_;
  Supervisor supervisor_;
  const std::shared_ptr<Launcher> launcher_;
  std::vector<Protection> protections_;
  bool can_fork_ = true;
  bool has_own_mounts_ = false;
  bool hides_files_ = false;
  std::mutex mutex_;
  bool closed_ = false;
  std::vector<std::weak_ptr<Member>> sessions_;
};

}  // namespace stepbox::host
