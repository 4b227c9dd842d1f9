#include "host/session/pool.h"

#include <pthread.h>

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
  if (policy.hosts.empty()) return nullptr;
  if (policy.network) {
    throw std::invalid_argument("`network` allows every host, so it cannot go with `hosts`");
  }
  return std::make_shared<const NetworkTerms>(NetworkTerms{HostList(policy.hosts), {}});
}

}  // namespace

std::shared_ptr<Pool> Pool::open(PoolSettings settings) {
  return {new Pool(std::move(settings)), [](const Pool* pool) {
            if (!pool->is_inherited()) delete pool;
          }};
}

Pool::Pool(PoolSettings settings)
    : fork_depth_(fork_depth()),
      is_best_effort_(settings.policy.confinement == Confinement::kBestEffort),
      grants_processes_(settings.policy.processes),
      network_(network_terms(settings.policy)),
      launcher_(supervisor_.make<Launcher>(std::move(settings))) {
  try {
    const wire::TemplateReady facts = launcher_->facts();
    can_fork_ = facts.can_fork;
    protections_ = facts.protections;
    launcher_->order_spares();
  } catch (...) {
    launcher_->close();
    throw;
  }
}

Pool::~Pool() { launcher_->close(); }

std::shared_ptr<NetworkBroker> Pool::make_broker() const {
  return network_ ? std::make_shared<NetworkBroker>(network_) : nullptr;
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
