#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "sys/event.h"
#include "sys/packets.h"
#include "sys/proc_files.h"
#include "sys/process.h"

namespace stepbox::sys {
namespace {

using namespace std::chrono_literals;

bool is_open(int fd) { return ::fcntl(fd, F_GETFD) >= 0; }
bool is_readable(int fd) { return wait_readable(fd, Clock::now()); }
bool becomes_readable(int fd) { return wait_readable(fd, Clock::now() + 30s); }

std::string read_some(int fd) {
  std::string bytes(100, '\0');
  return bytes.substr(0, check(::read(fd, bytes.data(), bytes.size()), "read"));
}

Process shell(std::string script, std::initializer_list<int> fds) {
  std::string program = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> argv{program.data(), option.data(), script.data(), nullptr};
  return spawn(argv.data(), &argv.back(), fds);
}

TEST(Fd, ClosesWithItsLastOwner) {
  Pipe pipe = make_pipe();
  const int read = pipe.read.get();
  const int write = pipe.write.get();
  {
    Fd owner = std::move(pipe.read);
    EXPECT_TRUE(is_open(read));
    owner = std::move(pipe.write);
    EXPECT_TRUE(!is_open(read) && is_open(write));
  }
  EXPECT_FALSE(is_open(write));
}

TEST(Fd, ARangeIsClosedWithBothItsEnds) {
  const Pipe pipe = make_pipe();
  for (int fd = 200; fd < 204; ++fd) ::dup2(pipe.read.get(), fd);
  const Fd below(200);
  const Fd above(203);
  close_descriptors(201, 202);
  EXPECT_TRUE(is_open(200) && !is_open(201) && !is_open(202) && is_open(203));
}

TEST(Check, NamesTheActionAndTheCause) {
  try {
    check(::close(-1), "close it");
    FAIL();
  } catch (const std::system_error& error) {
    EXPECT_STREQ(error.what(), "could not close it: Bad file descriptor");
  }
}

TEST(Clock, ExtremeDurationsDoNotOverflow) {
  EXPECT_GT(Clock::now() + from_seconds(1e300), Clock::now() + 24h);
  EXPECT_EQ(to_timespec(-1s).tv_sec, 0);
  EXPECT_EQ(to_timespec(1500ms).tv_nsec, 500'000'000);
}

TEST(Event, IsReadableFromSetUntilClear) {
  const Event event;
  EXPECT_FALSE(is_readable(event.fd()));
  event.set();
  event.set();
  EXPECT_TRUE(is_readable(event.fd()));
  event.clear();
  EXPECT_FALSE(is_readable(event.fd()));
}

TEST(Timer, FiresForAnInstantLongPastAndClearsWhenSetAgain) {
  const Timer timer;
  timer.set(Instant{});
  EXPECT_TRUE(becomes_readable(timer.fd()));
  timer.set(kNever);
  EXPECT_FALSE(wait_readable(timer.fd(), Clock::now() + 5ms));
}

TEST(Packets, CarryDescriptorsAndTheirSender) {
  const SocketPair pair = make_packet_pair();
  const Pipe pipe = make_pipe();
  std::array<std::byte, 8> bytes{};
  ASSERT_TRUE(send_packet(pair.far.get(), std::span(bytes).first(3), {-1, pipe.write.get()}));
  const Packet packet = receive_packet(pair.near.get(), bytes, 1);
  EXPECT_TRUE(packet.size == 3 && packet.sender == ::getpid());
  ASSERT_TRUE(packet.fds[0] && !packet.fds[1]);
  EXPECT_EQ(::fcntl(packet.fds[0].get(), F_GETFD), FD_CLOEXEC);
  ASSERT_EQ(::write(packet.fds[0].get(), "x", 1), 1);
  EXPECT_EQ(read_some(pipe.read.get()), "x");
}

TEST(Packets, UnwantedDescriptorsAreDiscarded) {
  const SocketPair pair = make_packet_pair();
  Pipe pipe = make_pipe();
  ASSERT_TRUE(send_descriptors(pair.far.get(), {pipe.write.get()}));
  pipe.write.reset();
  std::array<std::byte, 1> bytes{};
  const Packet packet = receive_packet(pair.near.get(), bytes, 0);
  EXPECT_TRUE(!packet.fds[0] && packet.lost_fds);
  EXPECT_TRUE(becomes_readable(pipe.read.get()));
}

TEST(Packets, AnEmptyOneHasASenderAndTheEndHasNone) {
  SocketPair pair = make_packet_pair();
  ASSERT_EQ(::send(pair.far.get(), "", 0, 0), 0);
  pair.far.reset();
  EXPECT_EQ(receive_packet(pair.near.get(), {}, 0).sender, ::getpid());
  const Packet end = receive_packet(pair.near.get(), {}, 0);
  EXPECT_TRUE(end.size == 0 && end.sender == 0);
  EXPECT_FALSE(send_descriptors(pair.near.get(), {}));
}

TEST(Process, StartsInItsOwnSessionWithTheGivenDescriptors) {
  const Pipe pipe = make_pipe();
  const Process child = shell("echo hello >&3; exit 7", {-1, -1, -1, pipe.write.get()});
  ASSERT_TRUE(becomes_readable(child.fd()) && child.ended());
  EXPECT_EQ(read_some(pipe.read.get()), "hello\n");
  const ProcessFacts facts = read_facts(child.pid()).value();
  EXPECT_TRUE(facts.state == 'Z' && facts.session == child.pid());
  EXPECT_EQ(WEXITSTATUS(facts.wait_status), 7);
  EXPECT_FALSE(MemoryGauge(child.pid()).read());
  reap(child);
  EXPECT_FALSE(read_facts(child.pid()));
}

TEST(Process, IsKilledWhenItsOwnerLetsGo) {
  const Pipe pipe = make_pipe();
  Process child = shell("read line", {pipe.read.get()});
  const Process watcher(child.pid(), open_pidfd(child.pid()));
  EXPECT_FALSE(child.ended());
  child = {};
  ASSERT_TRUE(becomes_readable(watcher.fd()));
  EXPECT_EQ(WTERMSIG(read_facts(watcher.pid()).value().wait_status), SIGKILL);
  reap(watcher);
}

TEST(Process, AMissingProgramIsAnError) {
  std::string program = "/no/such/program";
  const std::array<char*, 2> argv{program.data(), nullptr};
  EXPECT_THROW(spawn(argv.data(), &argv.back(), {}), std::system_error);
}

TEST(ProcFiles, AChosenNameCannotForgeFacts) {
  std::array<char, 16> name{};
  ::prctl(PR_GET_NAME, name.data());
  ::prctl(PR_SET_NAME, "x) Z 1 1 1 ");
  const ProcessFacts facts = read_facts(::getpid()).value();
  EXPECT_TRUE(facts.state == 'R' && facts.parent == ::getppid());
  ::prctl(PR_SET_NAME, "\nRssAnon: 0");
  MemoryGauge gauge(::getpid());
  const std::uint64_t before = gauge.read().value();
  const std::string block(64 << 20, 'x');
  EXPECT_GT(gauge.read().value(), before + block.size() / 2);
  ::prctl(PR_SET_NAME, name.data());
}

TEST(ProcFiles, MemoryIsReadFromWhatEachKernelGives) {
  const std::string name = "Name:\tVmRSS: 9 kB";
  EXPECT_EQ(memory_in_status(name + "\nVmRSS:\t 900 kB\nRssAnon:\t 1 kB\nRssFile:\t 800 kB\n"
                                    "RssShmem:\t 2 kB\nVmPTE:\t 4 kB\nVmSwap:\t 8 kB\n"),
            15 << 10);
  const std::string gvisor = "\nFDSize:\t64\nVmSize:\t5000 kB\nVmRSS:\t900 kB\nVmData:\t70 kB\n";
  EXPECT_EQ(memory_in_status(name + gvisor), 900 << 10);
  EXPECT_EQ(memory_in_status(name + "\nState:\tZ (zombie)\nThreads:\t2\n"), std::nullopt);
}

TEST(ProcFiles, KnowWhoseAThreadIs) {
  EXPECT_TRUE(has_thread(::getpid(), ::gettid()));
  EXPECT_FALSE(has_thread(::getpid(), ::getppid()) || has_thread(::getpid(), -1));
  EXPECT_EQ(std::ranges::count(list_processes(), ::getpid()), 1);
}

}  // namespace
}  // namespace stepbox::sys
