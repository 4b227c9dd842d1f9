#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <ctime>
#include <string_view>

#include "worker/runtime/checkpoint/descriptor_table.h"

namespace stepbox::worker {

// The kernel's side of event loops: epolls, eventfds, timerfds and signalfds. A fork shares them,
// so they are noted from /proc and made anew. Does not call malloc.
class EventSources {
 public:
  // Sets Descriptor::is_remade for each. False if a source or a registration could not be noted.
  bool note(DescriptorTable& table);

  void remake(const DescriptorTable& table) const;
  // Once every descriptor is in its place.
  void register_again() const;

 private:
  enum class Type { kEpoll, kEvent, kTimer, kSignal };

  struct Source {
    Type type;
    std::ptrdiff_t index;
    // An eventfd's count, a timerfd's expirations that wait to be read, or a signalfd's mask.
    std::uint64_t value = 0;
    // EFD_SEMAPHORE or 0, or a timer's clock. Negative until it is known.
    int setting = -1;
    // From the first of those expirations on.
    itimerspec schedule{};
  };

  struct Registration {
    int epoll;
    int fd;
    epoll_event event;
  };

  bool note_source(const DescriptorTable& table, Source source);
  void note_registration(const DescriptorTable& table, int epoll, std::string_view line);

  ScratchList<Source> sources_;
  ScratchList<Registration> registrations_;
  bool is_exact_ = true;
};

}  // namespace stepbox::worker
