#include "confine/gate.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "confine/kernel.h"
#include "sys/fd.h"

namespace stepbox::confine {
namespace {

GateRequest::Kind kind_of(const GateRequest& request) {
  using namespace nr;
  using enum GateRequest::Kind;
  const auto is_one_of = [&](std::initializer_list<Syscall> calls) {
    return std::ranges::any_of(calls, [&](Syscall call) { return request.is(call); });
  };
  if (request.is(kClone) && (request.arguments[0] & CLONE_THREAD) != 0) return kThread;
  if (is_one_of({kClone, kFork, kVfork})) return kProcess;
  if (is_one_of({kKill, kTkill, kTgkill, kRtSigqueueinfo, kRtTgsigqueueinfo})) return kSignal;
  if (is_one_of({kChmod, kFchmod, kFchmodat, kFchmodat2, kUtimensat})) return kMetadata;
  if (is_one_of({kConnect, kBind, kListen})) return GateRequest::Kind::kSocket;
  if (is_one_of({nr::kOpen, kOpenat})) return GateRequest::Kind::kOpen;
  if (request.is(nr::kSocket)) return kNewSocket;
  return request.is(kSetsid) ? kSession : kUnknown;
}

bool answer(int listener, kernel::Response response) {
  return sys::retry_interrupted([&] { return ::ioctl(listener, kernel::kRespond, &response); }) ==
         0;
}

}  // namespace

std::optional<GateRequest> receive_request(int listener) {
  // Receiving ignores O_NONBLOCK. After POLLIN it returns at once, with ENOENT if the caller left.
  pollfd waiting{listener, POLLIN, 0};
  if (::poll(&waiting, 1, 0) <= 0 || (waiting.revents & POLLIN) == 0) return std::nullopt;
  kernel::Notification notice{};
  if (::ioctl(listener, kernel::kReceive, &notice) != 0) return std::nullopt;

  GateRequest request{
      .id = notice.id, .caller = static_cast<pid_t>(notice.pid), .number = notice.data.nr};
  std::ranges::copy(notice.data.args, request.arguments.begin());
  request.kind = kind_of(request);
  return request;
}

bool allow_request(int listener, const GateRequest& request) {
  return answer(listener, {.id = request.id, .flags = kernel::kContinue});
}

bool replace_descriptor(int listener, const GateRequest& request, int theirs, int ours,
                        bool closes_on_exec) {
  const kernel::AddedDescriptor order{.id = request.id,
                                      .flags = kernel::kAtGivenNumber,
                                      .ours = static_cast<std::uint32_t>(ours),
                                      .theirs = static_cast<std::uint32_t>(theirs),
                                      .their_flags = closes_on_exec ? std::uint32_t{O_CLOEXEC} : 0};
  return sys::retry_interrupted(
             [&] { return ::ioctl(listener, kernel::kAddDescriptor, &order); }) >= 0;
}

void answer_with_descriptor(int listener, const GateRequest& request, int ours,
                            bool closes_on_exec) {
  const kernel::AddedDescriptor order{.id = request.id,
                                      .ours = static_cast<std::uint32_t>(ours),
                                      .their_flags = closes_on_exec ? std::uint32_t{O_CLOEXEC} : 0};
  const int theirs =
      sys::retry_interrupted([&] { return ::ioctl(listener, kernel::kAddDescriptor, &order); });
  answer(listener,
         {.id = request.id, .value = std::max(theirs, 0), .error = theirs < 0 ? -errno : 0});
}

bool is_still_waiting(int listener, const GateRequest& request) {
  return sys::retry_interrupted(
             [&] { return ::ioctl(listener, kernel::kIsWaiting, &request.id); }) == 0;
}

void answer_request(int listener, const GateRequest& request, int error) {
  answer(listener, {.id = request.id, .error = -error});
}

}  // namespace stepbox::confine
