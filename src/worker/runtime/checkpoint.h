#pragma once

#include <functional>
#include <optional>

#include "worker/runtime/checkpoint/standby.h"

namespace stepbox::worker {

// Forks a standby. On the main thread, with the GIL.
//
// The worker returns nothing. Its other threads stay parked until the next request is on its way,
// so that the workspace stays as the standby knows it. If Python can run meanwhile, `in_pause` is
// called. The standby returns only if the host promotes it, with its new link in place.
std::optional<Resumption> take_checkpoint(const std::function<void()>& in_pause, bool copies_ahead);

// The same, for a standby that is only to be read. It has no thread but this one.
std::optional<Resumption> take_main_thread_checkpoint();

}  // namespace stepbox::worker
