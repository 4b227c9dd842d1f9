#include "worker/runtime/checkpoint/event_sources.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <tuple>

#include "sys/clock.h"
#include "worker/runtime/checkpoint/host_help.h"
#include "worker/runtime/descriptors.h"

namespace stepbox::worker {
namespace {

// In the order of EventSources::Type.
constexpr std::array<std::string_view, 4> kSourceNames{
    "anon_inode:[eventpoll]", "anon_inode:[eventfd]", "anon_inode:[timerfd]",
    "anon_inode:[signalfd]"};

// Before Linux 6.5, /proc does not say. So two are added, and a read takes one or all.
int find_eventfd_flags(int fd, std::uint64_t count) {
  eventfd_t taken = 0;
  if (count > INT64_MAX || ::eventfd_write(fd, 2) != 0 || ::eventfd_read(fd, &taken) != 0)
    return -1;
  if (taken == 1) return ::eventfd_read(fd, &taken) == 0 ? EFD_SEMAPHORE : -1;
  return taken == 2 || ::eventfd_write(fd, taken - 2) == 0 ? 0 : -1;
}

sys::Duration length_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + sys::Duration(time.tv_nsec);
}

// A timer keeps its moments. Set from the first that is unread, the kernel counts them again.
void make_absolute(itimerspec& schedule, clockid_t clock, std::uint64_t unread) {
  if (unread == 0 && length_of(schedule.it_value) == sys::Duration::zero()) return;
  timespec now{};
  ::clock_gettime(clock, &now);
  schedule.it_value =
      sys::to_timespec(length_of(now) + length_of(schedule.it_value) -
                       (length_of(schedule.it_interval) * static_cast<std::int64_t>(unread)));
}

}  // namespace

bool EventSources::note(DescriptorTable& table) {
  for (Descriptor& descriptor : table) {
    if (!descriptor.is(Descriptor::Kind::kEventSource)) continue;
    const auto name = name_of_descriptor(descriptor.fd);
    const auto* const known = std::ranges::find(kSourceNames, name.data());
    descriptor.is_remade = known != kSourceNames.end() &&
                           note_source(table, {static_cast<Type>(known - kSourceNames.begin()),
                                               &descriptor - table.begin()});
    is_exact_ &= descriptor.is_remade;
  }
  return is_exact_;
}

bool EventSources::note_source(const DescriptorTable& table, Source source) {
  const int fd = table.begin()[source.index].fd;
  // First, since it brings the count of expirations up to date.
  if (source.type == Type::kTimer) ::timerfd_gettime(fd, &source.schedule);
  const bool was_read =
      for_each_line(ask_for_descriptor_info(fd).get(), [&](std::string_view line) {
        const std::string_view label = line.substr(0, line.find(':') + 1);
        if (label == "tfd:") {
          note_registration(table, fd, line);
        } else if (label == "eventfd-count:" || label == "sigmask:" || label == "ticks:") {
          source.value = number_after(line, label, label == "ticks:" ? 10 : 16);
        } else if (label == "eventfd-semaphore:" || label == "clockid:") {
          source.setting = static_cast<int>(number_after(line, label));
        }
      });
  if (!was_read) return false;
  if (source.type == Type::kTimer) make_absolute(source.schedule, source.setting, source.value);
  if (source.type == Type::kEvent && source.setting < 0) {
    source.setting = find_eventfd_flags(fd, source.value);
    if (source.setting < 0) return false;
  }
  sources_.push_back(source);
  return true;
}

// "tfd: 5 events: 19 data: 5 pos:0 ino:61af sdev:7"
void EventSources::note_registration(const DescriptorTable& table, int epoll,
                                     std::string_view line) {
  Registration noted{epoll, static_cast<int>(number_after(line, "tfd:"))};
  noted.event.events = static_cast<std::uint32_t>(number_after(line, "events:", 16));
  noted.event.data.u64 = number_after(line, "data:", 16);
  // The number may have been closed since, or name another file. Only the right one is refused so.
  epoll_event nothing{};
  if (::epoll_ctl(epoll, EPOLL_CTL_ADD, noted.fd, &nothing) == 0) {
    ::epoll_ctl(epoll, EPOLL_CTL_DEL, noted.fd, nullptr);
  } else if (errno == EEXIST) {
    const auto* same = std::ranges::find_if(table, [&](const Descriptor& descriptor) {
      return descriptor.fd == noted.fd && descriptor.inode == number_after(line, "ino:", 16);
    });
    if (same != table.end()) return registrations_.push_back(noted);
  }
  // If the process does not hold that file at all, only the last standby has kept it registered.
  is_exact_ &= std::ranges::count(table, number_after(line, "ino:", 16), &Descriptor::inode) == 0;
}

void EventSources::remake(const DescriptorTable& table) const {
  for (const Source& source : sources_) {
    sys::Fd made;
    switch (source.type) {
      case Type::kEpoll:
        made.reset(::epoll_create1(0));
        break;
      case Type::kEvent:
        made.reset(::eventfd(0, source.setting));
        if (source.value > 0) ::eventfd_write(made.get(), source.value);
        break;
      case Type::kTimer:
        made.reset(::timerfd_create(source.setting, 0));
        ::timerfd_settime(made.get(), TFD_TIMER_ABSTIME, &source.schedule, nullptr);
        break;
      case Type::kSignal:
        made.reset(
            static_cast<int>(::syscall(SYS_signalfd4, -1, &source.value, sizeof source.value, 0)));
        break;
    }
    put_in_place(table.begin()[source.index], made.get());
  }
}

void EventSources::register_again() const {
  for (Registration noted : registrations_) {
    if (::epoll_ctl(noted.epoll, EPOLL_CTL_ADD, noted.fd, &noted.event) != 0 &&
        (errno == ENOMEM || errno == ENOSPC)) {
      ::_exit(1);
    }
  }
}

}  // namespace stepbox::worker
