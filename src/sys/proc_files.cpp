#include "sys/proc_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <charconv>

#include "sys/tree.h"

namespace stepbox::sys {
namespace {

// PF_EXITING, among the flags of /proc/PID/stat.
constexpr std::uint32_t kExitingFlag = 4;
constexpr unsigned kForkedNoExec = 0x40;  // PF_FORKNOEXEC

template <class Number>
Number leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::optional<std::uint64_t> read_memory(int status) {
  std::array<char, 4096> small;
  ssize_t size = ::pread(status, small.data(), small.size(), 0);
  if (size < 0) return std::nullopt;
  if (static_cast<std::size_t>(size) < small.size()) {
    return memory_in_status({small.data(), static_cast<std::size_t>(size)});
  }
  // A user in hundreds of groups has a long line before the ones that we want.
  std::string large(std::size_t{1} << 20, '\0');
  size = ::pread(status, large.data(), large.size(), 0);
  return size < 0 ? std::nullopt : memory_in_status(large);
}

std::vector<pid_t> list_numbers(const std::string& path) {
  std::vector<pid_t> pids;
  for_each_name(path, [&](const char* name) {
    if (const auto pid = leading_number<pid_t>(name); pid > 0) pids.push_back(pid);
  });
  return pids;
}

Fd open_memory_file(pid_t pid, std::string_view leaf) {
  return Fd(check(::open(proc_path(pid, leaf).c_str(), O_RDONLY | O_CLOEXEC),
                  "watch the worker's memory in /proc"));
}

Duration clock_tick() { return Duration(std::chrono::seconds(1)) / ::sysconf(_SC_CLK_TCK); }

}  // namespace

std::uint64_t ticks_since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return (std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec)) / clock_tick();
}

std::string proc_path(pid_t pid, std::string_view leaf) {
  return "/proc/" + std::to_string(pid) + "/" + std::string(leaf);
}

std::optional<ProcessFacts> read_facts(pid_t pid) {
  const Fd file(::open(proc_path(pid, "stat").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 2048> buffer;
  const ssize_t size = file ? ::read(file.get(), buffer.data(), buffer.size()) : -1;
  if (size <= 0) return std::nullopt;
  std::string_view rest(buffer.data(), static_cast<std::size_t>(size));
  // The second field is a name that the process chose, so count from its closing bracket.
  const std::size_t name = rest.find('(') + 1;
  ProcessFacts facts{.name = std::string(rest.substr(name, rest.rfind(')') - name))};
  rest.remove_prefix(rest.rfind(')') + 1);
  for (int field = 3; rest.size() > 1 && rest[0] == ' '; ++field) {
    rest.remove_prefix(1);
    if (field == 3) facts.state = rest[0];
    if (field == 4) facts.parent = leading_number<pid_t>(rest);
    if (field == 6) facts.session = leading_number<pid_t>(rest);
    if (field == 9) facts.is_exiting = (leading_number<std::uint32_t>(rest) & kExitingFlag) != 0;
    if (field == 9) facts.is_yet_to_exec = (leading_number<unsigned>(rest) & kForkedNoExec) != 0;
    if (field == 16 || field == 17)
      facts.reaped_cpu_time += leading_number<long>(rest) * clock_tick();
    if (field == 20) facts.threads = leading_number<std::uint64_t>(rest);
    if (field == 22) facts.started = leading_number<std::uint64_t>(rest);
    if (field == 23) facts.mapped_bytes = leading_number<std::uint64_t>(rest);
    if (field == 24) facts.resident_pages = leading_number<std::uint64_t>(rest);
    if (field == 52) facts.wait_status = leading_number<int>(rest);
    rest.remove_prefix(std::min(rest.find(' '), rest.size()));
  }
  return facts;
}

bool has_thread(pid_t pid, pid_t thread) {
  return pid == thread ||
         (thread > 0 &&
          ::access(proc_path(pid, "task/" + std::to_string(thread)).c_str(), F_OK) == 0);
}

std::vector<pid_t> list_processes() { return list_numbers("/proc"); }

pid_t process_of(pid_t thread) {
  return static_cast<pid_t>(
      labelled_number(read_small_file(proc_path(thread, "status")), "\nTgid:").value_or(0));
}

pid_t last_thread_of(pid_t pid) {
  const std::vector<pid_t> threads = list_numbers(proc_path(pid, "task"));
  return threads.empty() ? 0 : threads.back();
}

Duration cpu_wait(pid_t pid) {
  Duration total{};
  for (const pid_t thread : list_numbers(proc_path(pid, "task"))) {
    const std::string path = proc_path(pid, "task/" + std::to_string(thread) + "/schedstat");
    // The second of its three numbers.
    total += Duration(labelled_number(read_small_file(path), " ").value_or(0));
  }
  return total;
}

MemoryShare read_memory_share(pid_t thread) {
  const Fd status(::open(proc_path(thread, "status").c_str(), O_RDONLY | O_CLOEXEC));
  if (!status && !is_gone(errno)) fail("measure a process's memory");
  const std::string rollup = read_small_file(proc_path(thread, "smaps_rollup"));
  const std::uint64_t resident = read_memory(status.get()).value_or(0);
  // A process that runs an unreadable program hides the details, so all its pages count as its own.
  if (!labelled_number(rollup, "\nPss_Anon:")) return {resident, resident, resident};
  const auto bytes = [](std::string_view text, std::string_view label) {
    return labelled_number(text, label).value_or(0) * 1024;
  };
  const std::uint64_t mapped = bytes(rollup, "\nPss_Anon:") + bytes(rollup, "\nPss_Shmem:");
  const std::uint64_t alone = bytes(rollup, "\nPrivate_Dirty:");
  const std::uint64_t rest =
      bytes(rollup, "\nSwapPss:") + bytes(read_small_file(proc_path(thread, "status")), "\nVmPTE:");
  return {resident, mapped + rest, std::min(alone, mapped) + rest};
}

std::string read_small_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer;
  const ssize_t size = file ? ::read(file.get(), buffer.data(), buffer.size()) : 0;
  return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

std::optional<std::uint64_t> labelled_number(std::string_view text, std::string_view label) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos || text.empty()) return std::nullopt;
  return leading_number<std::uint64_t>(text.substr(at + label.size()));
}

// The process chooses its name, but the kernel escapes line breaks in it.
std::optional<std::uint64_t> memory_in_status(std::string_view status) {
  const std::size_t start = status.find("\nVmRSS:");
  if (start == std::string_view::npos) return std::nullopt;
  status.remove_prefix(start);
  // gVisor gives only the whole resident size, which has mapped files in it.
  std::uint64_t kibibytes =
      labelled_number(status, "\nRssAnon:").value_or(*labelled_number(status, "\nVmRSS:"));
  for (const std::string_view label : {"\nRssShmem:", "\nVmPTE:", "\nVmSwap:"}) {
    kibibytes += labelled_number(status, label).value_or(0);
  }
  return kibibytes * 1024;
}

MemoryGauge::MemoryGauge(pid_t pid)
    : status_(open_memory_file(pid, "status")), summary_file_(open_memory_file(pid, "statm")) {}

std::optional<std::uint64_t> MemoryGauge::read() {
  last_.reset();
  return read_memory(status_.get());
}

std::optional<std::uint64_t> MemoryGauge::read_if_changed() {
  decltype(summary_) summary{};
  if (::pread(summary_file_.get(), summary.data(), summary.size(), 0) <= 0) return read();
  if (!last_ || summary != summary_) last_ = read_memory(status_.get());
  summary_ = summary;
  return last_;
}

}  // namespace stepbox::sys
