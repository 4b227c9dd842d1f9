#include "host/launch/keeper.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "sys/event.h"
#include "sys/packets.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kRememberedExits = 1024;

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Keeper::Keeper(const std::string& program, const std::string& folder,
               const Command& template_command, const SuspensionWatch& suspension) {
  auto sockets = sys::make_stream_pair();
  auto reports = sys::make_pipe();
  sys::set_nonblocking(reports.read.get());
  sys::set_nonblocking(reports.write.get());
  const sys::Fd host = sys::has_pidfds() ? sys::open_pidfd(::getpid()) : sys::Fd();
  if (!host && sys::has_pidfds()) sys::fail("open a pidfd");

  std::vector<std::string> arguments{program, folder};
  arguments.insert(arguments.end(), template_command.arguments.begin(),
                   template_command.arguments.end());
  process_ =
      sys::spawn(pointers_to(arguments).data(), pointers_to(template_command.environment).data(),
                 {-1, -1, -1, sockets.far.get(), reports.write.get(), host.get(),
                  suspension.keepers_timer(), suspension.keepers_socket()});
  socket_ = std::move(sockets.near);
  exit_reports_ = std::move(reports.read);
}

Keeper::~Keeper() {
  // Unlike close, this reaches the keeper even if a forked host holds a copy of the socket.
  ::shutdown(socket_.get(), SHUT_RDWR);
  process_.signal(SIGCONT);
  sys::reap(process_);
}

// A dying process closes its descriptors some time before its pidfd tells of it. The keeper never
// writes, so a readable socket is a closed one.
bool Keeper::ended() const {
  return sys::wait_readable(socket_.get(), sys::Instant{}) || (process_ && process_.ended());
}

bool Keeper::start_template(int socket, int log) const {
  return sys::send_descriptors(socket_.get(), {socket, log});
}

void Keeper::collect_exits() {
  std::array<wire::ExitReport, 128> reports;
  ssize_t size = 0;
  while ((size = ::read(exit_reports_.get(), reports.data(), sizeof reports)) > 0) {
    recent_exits_.insert(recent_exits_.end(), reports.begin(),
                         reports.begin() + size / static_cast<ssize_t>(sizeof(wire::ExitReport)));
    while (recent_exits_.size() > kRememberedExits) recent_exits_.pop_front();
  }
}

std::optional<int> Keeper::wait_status_of(pid_t pid) {
  collect_exits();
  for (auto report = recent_exits_.rbegin(); report != recent_exits_.rend(); ++report) {
    if (report->pid == pid) return report->wait_status;
  }
  return std::nullopt;
}

}  // namespace stepbox::host
