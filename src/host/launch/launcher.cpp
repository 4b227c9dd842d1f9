#include "host/launch/launcher.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>
#include <thread>

#include "host/launch/environment.h"
#include "stepbox/report.h"
#include "sys/proc_files.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

using namespace std::chrono_literals;

constexpr auto kHousekeepingPeriod = 2s;
constexpr auto kQuickSuccession = 10ms;
constexpr auto kFirstStepsHeadStart = 2ms;
constexpr int kAttempts = 4;

std::string make_pool_folder() {
  const char* chosen = std::getenv("TMPDIR");
  const bool usable = chosen != nullptr && chosen[0] == '/' && ::access(chosen, W_OK | X_OK) == 0;
  const std::string parent = usable ? chosen : "/tmp";
  std::string path = parent + "/stepbox-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) sys::fail("make a folder in " + parent);
  return path;
}

wire::TemplateSetup template_setup(const PoolSettings& settings) {
  wire::TemplateSetup setup;
  setup.confinement = settings.policy.confinement;
  setup.network = settings.policy.network;
  setup.has_host_list = !settings.policy.hosts.empty();
  setup.processes = settings.policy.processes;
  setup.shell = settings.policy.shell;
  setup.preload = settings.preload;
  setup.warm_up_later = settings.idle_expiry.has_value();
  // These imitate an older kernel. With confinement required they cannot weaken it.
  if (const char* cap = std::getenv("STEPBOX_TEST_LANDLOCK_ABI"); cap != nullptr && *cap != '\0') {
    setup.landlock_abi_cap = static_cast<std::uint32_t>(std::strtoul(cap, nullptr, 10));
  }
  setup.without_listener = std::getenv("STEPBOX_TEST_NO_LISTENER") != nullptr;
  setup.without_namespaces = std::getenv("STEPBOX_TEST_NO_NAMESPACES") != nullptr;
  return setup;
}

}  // namespace

Launcher::Launcher(Supervisor& supervisor, PoolSettings settings)
    : supervisor_(supervisor), settings_(std::move(settings)) {}

void Launcher::ensure_started() {
  if (closed_) throw std::invalid_argument("the pool is closed");
  last_used_ = sys::Clock::now();
  if (template_ && !keeper_->ended()) return;
  template_.reset();
  for (int attempt = 1; !template_; ++attempt) {
    if (!keeper_ || keeper_->ended()) {
      spares_.clear();
      if (folder_.empty()) folder_ = make_pool_folder();
      keeper_.emplace(settings_.keeper_program, folder_, template_command(settings_, folder_),
                      supervisor_.suspension());
      supervisor_.schedule(*this, last_used_ + kHousekeepingPeriod);
    }
    try {
      template_.emplace(*keeper_, template_setup(settings_));
      has_been_ready_ = true;
    } catch (const SandboxError&) {
      // If one has started before, this one was most likely killed from outside.
      if (!has_been_ready_ || attempt == kAttempts) throw;
    }
  }
}

wire::TemplateReady Launcher::facts() {
  const std::lock_guard lock(mutex_);
  ensure_started();
  return template_->facts();
}

LinkEnds Launcher::next_order() {
  const std::lock_guard lock(mutex_);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    ensure_started();
    if (!spares_.empty()) {
      LinkEnds link = std::move(spares_.front());
      spares_.pop_front();
      return link;
    }
    if (auto link = template_->order_worker(kForkDeadline)) return std::move(*link);
    template_.reset();
  }
  throw SandboxError("the template keeps dying");
}

FreshWorker Launcher::take_worker() {
  std::string complaint;
  for (std::size_t attempt = 0; attempt < settings_.spare + kAttempts; ++attempt) {
    if (auto worker = await_worker(next_order(), complaint)) return std::move(*worker);
  }
  throw SandboxError("could not start a worker" + (complaint.empty() ? "" : ": " + complaint));
}

void Launcher::order_spares() {
  const std::lock_guard lock(mutex_);
  fill_spares();
}

void Launcher::replace_spares() {
  const std::lock_guard lock(mutex_);
  const sys::Instant now = sys::Clock::now();
  if (now - std::exchange(last_replacement_, now) < kQuickSuccession) {
    fill_spares();
  } else {
    supervisor_.schedule(*this, now + kFirstStepsHeadStart);
  }
}

void Launcher::fill_spares() {
  try {
    while (template_ && spares_.size() < settings_.spare) {
      auto link = template_->order_worker(0ms);
      if (!link) return;
      spares_.push_back(std::move(*link));
    }
  } catch (const std::system_error&) {
    return;  // Spares only save time. The next session reports what is short.
  }
}

void Launcher::order_bytecode(std::string_view path) {
  // A thread that starts a template holds the lock for long, and this one serves a running step.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && template_) compiler_.order(*template_, path);
}

void Launcher::preload_judge() {
  const std::lock_guard lock(mutex_);
  if (template_) template_->preload_judge();
}

std::string Launcher::make_folder() {
  const std::lock_guard lock(mutex_);
  ensure_started();
  const std::string leaf = "/" + std::to_string(++folders_made_);
  if (::mkdir((folder_ + leaf).c_str(), 0700) == 0) return folder_ + leaf;
  if (errno != ENOENT) sys::fail("make a workspace in " + folder_);
  // A cleaner of old temporary files has taken the pool's folder.
  sys::check(::mkdir(folder_.c_str(), 0700), "make " + folder_ + " again");
  sys::check(::mkdir((folder_ + leaf).c_str(), 0700), "make a workspace in " + folder_);
  return folder_ + leaf;
}

std::optional<int> Launcher::wait_status_of(pid_t pid, sys::Duration patience) {
  const sys::Instant deadline = sys::Clock::now() + patience;
  do {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && keeper_) {
      if (const auto status = keeper_->wait_status_of(pid)) return status;
    }
    // The worker of a fork is the child of a frozen process, which cannot reap it.
    if (const auto facts = sys::read_facts(pid); facts && facts->state == 'Z') {
      return facts->wait_status;
    }
    std::this_thread::sleep_for(200us);
  } while (sys::Clock::now() < deadline);
  return std::nullopt;
}

void Launcher::on_due(sys::Instant /*now*/) {
  supervisor_.in_background(*this, [this] { maintain(); });
}

// Spares and expiry only save time and memory, so the next round may simply try again.
void Launcher::on_failure(const char* /*what*/) {
  supervisor_.schedule(*this, sys::Clock::now() + kHousekeepingPeriod);
}

void Launcher::maintain() {
  const std::lock_guard lock(mutex_);
  if (!keeper_) return;
  const sys::Instant now = sys::Clock::now();
  keeper_->collect_exits();
  compiler_.release_if_idle(now);
  if (leases_.use_count() > 1) last_used_ = now;
  if (settings_.idle_expiry && now - last_used_ >= sys::from_seconds(*settings_.idle_expiry)) {
    stop_processes();
    return;
  }
  fill_spares();
  supervisor_.schedule(*this, now + kHousekeepingPeriod);
}

void Launcher::stop_processes() {
  compiler_.release();
  spares_.clear();
  template_.reset();
  keeper_.reset();
  if (!folder_.empty()) sys::remove_tree(std::exchange(folder_, {}));
}

bool Launcher::has_expired() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && !keeper_;
}

void Launcher::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  stop_processes();
}

}  // namespace stepbox::host
