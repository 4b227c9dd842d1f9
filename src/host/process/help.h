#pragma once

#include "sys/packets.h"
#include "sys/process.h"
#include "wire/notice.h"

// What the host does for a worker that confinement keeps from /proc and from tee(2).
namespace stepbox::host {

inline bool is_request_for_help(const wire::Notice& notice) {
  return notice.kind >= wire::NoticeKind::kNeedsMemoryMap;
}

// Whoever asks, the answer is of `worker`, or of a descriptor that came with the request.
void give_help(const sys::Process& worker, const wire::Notice& notice, const sys::Packet& request);

}  // namespace stepbox::host
