#include "host/session/pool.h"

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>

#include "stepbox/report.h"

namespace stepbox::host {
namespace {

// How many forks lie between this process and the first that made a pool. Unlike a pid, it costs
// no system call to read and is never reused.
unsigned fork_depth() {
  static std::atomic<unsigned> depth = 0;
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

std::shared_ptr<const NetworkTerms> network_terms(const PoolPolicy& policy) {
  const bool has_list = !policy.hosts.empty();
  if (!has_list && !policy.processes) return nullptr;
  if (has_list && policy.network) {
    throw std::invalid_argument("`network` allows every host, so it cannot go with `hosts`");
  }
  return std::make_shared<const NetworkTerms>(
      NetworkTerms{HostList(policy.hosts), {}, has_list, policy.network, policy.shell});
}

}  // namespace

std::shared_ptr<Pool> Pool::open(PoolSettings settings) {
  settings.policy.processes |= settings.policy.shell;
  return {new Pool(std::move(settings)), [](const Pool* pool) {
            if (!pool->is_inherited()) delete pool;
          }};
}

Pool::Pool(PoolSettings settings)
    : fork_depth_(fork_depth()),
      is_best_effort_(settings.policy.confinement == Confinement::kBestEffort),
      grants_processes_(settings.policy.processes),
      grants_shell_(settings.policy.shell),
      network_(network_terms(settings.policy)),
      launcher_(supervisor_.make<Launcher>(std::move(settings))) {
  try {
    const wire::TemplateReady facts = launcher_->facts();
    can_fork_ = facts.can_fork;
    has_own_mounts_ = facts.has_own_mounts;
    hides_files_ = facts.hides_files;
    protections_ = facts.protections;
    launcher_->order_spares();
  } catch (...) {
    launcher_->close();
    throw;
  }
}

Pool::~Pool() { launcher_->close(); }

std::string Pool::make_private_folder() {
  if (!grants_processes_) return {};
  std::string folder = launcher_->make_folder();
  for (const char* name :
       {confine::kRunFolder, confine::kHomeFolder, confine::kTmpFolder, confine::kVarTmpFolder}) {
    sys::check(::mkdir((folder + name).c_str(), 0700), "make a folder in " + folder);
    if (!grants_shell_) break;
  }
  return folder;
}

std::shared_ptr<NetworkBroker> Pool::make_broker(std::shared_ptr<const confine::CallerView> view,
                                                 const std::string& private_folder) const {
  if (!network_) return nullptr;
  std::optional<UnixSockets> unix_sockets;
  if (grants_processes_) unix_sockets.emplace(std::move(view), private_folder);
  return std::make_shared<NetworkBroker>(network_, std::move(unix_sockets));
}

const char* Pool::why_no_forks() {
  return sys::has_pidfds() ? "the kernel gives no seccomp listener here"
                           : "the kernel gives no pidfd here";
}

bool Pool::is_inherited() const { return fork_depth() != fork_depth_; }

void Pool::require_own() const {
  if (is_inherited()) {
    throw SandboxError(
        "this session or pool belongs to the process that made it, and this process is a fork of "
        "that one. Make a new one here.");
  }
}

void Pool::enrol(std::weak_ptr<Member> member) {
  const std::lock_guard lock(mutex_);
  if (closed_) throw std::invalid_argument("the pool is closed");
  if (sessions_.size() == sessions_.capacity()) {
    std::erase_if(sessions_, [](const auto& old) { return old.expired(); });
  }
  sessions_.push_back(std::move(member));
}

void Pool::close() {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& member : std::exchange(sessions_, {})) {
    if (const auto session = member.lock()) session->close();
  }
  launcher_->close();
  supervisor_.stop();
}

}  // namespace stepbox::host
