#pragma once

#include <chrono>
#include <optional>

#include "host/launch/keeper.h"
#include "sys/process.h"
#include "wire/launch.h"
#include "wire/link.h"

namespace stepbox::host {

using wire::LinkEnds;

inline constexpr std::chrono::seconds kForkDeadline{30};

// A new worker that has run nothing and is not yet confined to a session.
struct FreshWorker {
  sys::Process process;
  LinkEnds link;
  sys::Fd listener;
};

// The host's handle on a template. The template ends when this does.
class TemplateClient {
 public:
  // Waits until it is ready. Throws SandboxError, or invalid_argument for a bad preload.
  TemplateClient(const Keeper& keeper, const wire::TemplateSetup& setup);
  ~TemplateClient();

  const wire::TemplateReady& facts() const { return facts_; }

  // Does not wait for the worker. Empty if the template has gone.
  std::optional<LinkEnds> order_worker(std::chrono::milliseconds patience) const;
  // Never waits. `orders` is the read end of a pipe: see CompilerClient.
  bool order_compiler(int orders) const;
  // Never waits, and does nothing once it has been done.
  void preload_judge();

 private:
  sys::Fd socket_;
  wire::TemplateReady facts_;
  bool has_judge_ = false;
};

// Waits for an ordered worker. Empty if it died first, and then `complaint` has its last words.
std::optional<FreshWorker> await_worker(LinkEnds link, std::string& complaint);

}  // namespace stepbox::host
