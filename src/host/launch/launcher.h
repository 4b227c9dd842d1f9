#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "host/launch/compiler_client.h"
#include "host/launch/keeper.h"
#include "host/launch/template_client.h"
#include "host/loop/supervisor.h"
#include "stepbox/policy.h"

namespace stepbox::host {

struct PoolSettings {
  std::string keeper_program;
  std::string python;
  // The script that turns the interpreter into a template, and its arguments.
  std::vector<std::string> boot;
  PoolPolicy policy;
  std::vector<std::string> preload;
  std::size_t spare = 1;
  // For a shared pool: it starts as fast as it can, and its processes end after this long with no
  // session. They come back on demand.
  std::optional<double> idle_expiry;
};

// Supplies fresh workers, restarting the keeper and the template when they have died.
class Launcher : public EventHandler {
 public:
  Launcher(Supervisor& supervisor, PoolSettings settings);

  // Held by each session, to keep the pool from expiring.
  using Lease = std::shared_ptr<const void>;
  Lease lease() const { return leases_; }

  // Starts the template if need be.
  wire::TemplateReady facts();
  FreshWorker take_worker();
  void order_spares();
  // Unless sessions come in quick succession, this first lets the newest have the machine.
  void replace_spares();

  // Has bytecode written for a source file that a worker names, if that can be done at once.
  void order_bytecode(std::string_view path);

  // Has the template import what isolated tests need, so that later workers start with it.
  void preload_judge();

  // A new private folder. The keeper removes it if the host dies.
  std::string make_folder();

  // Waits a moment for the report of a process that has just ended.
  std::optional<int> wait_status_of(pid_t pid,
                                    sys::Duration patience = std::chrono::milliseconds(50));

  bool has_expired();
  void close();

 private:
  void on_ready(int /*tag*/) override {}
  void on_due(sys::Instant now) override;
  void on_failure(const char* what) override;

  // In the background, since expiry waits for the keeper and removes a tree.
  void maintain();
  void ensure_started();
  void stop_processes();
  void fill_spares();
  LinkEnds next_order();

  Supervisor& supervisor_;
  const PoolSettings settings_;
  const Lease leases_ = std::make_shared<char>();
  std::mutex mutex_;
  bool closed_ = false;
  bool has_been_ready_ = false;
  std::string folder_;
  std::uint64_t folders_made_ = 0;
  std::optional<Keeper> keeper_;
  std::optional<TemplateClient> template_;
  CompilerClient compiler_;
  std::deque<LinkEnds> spares_;
  sys::Instant last_used_;
  sys::Instant last_replacement_;
};

}  // namespace stepbox::host
