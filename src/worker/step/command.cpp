#include "worker/step/command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace stepbox::worker {
namespace {

struct CommandStart {
  std::string workspace;
  std::string refusals;
  std::vector<std::string> variables;
  // Commands that were stopped before they could be waited for.
  std::vector<pid_t> unreaped;
};

CommandStart& command_start() {
  static auto* const start = new CommandStart();
  return *start;
}

std::vector<std::string> split_at(char separator, std::string_view text) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start <= text.size();) {
    start +=
        pieces.emplace_back(text.substr(start, text.find(separator, start) - start)).size() + 1;
  }
  return pieces;
}

std::vector<std::string> arguments_in(std::string_view source) {
  if (source.ends_with('\0')) return split_at('\0', source.substr(0, source.size() - 1));
  return {::access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh", "-c", "--",
          std::string(source)};
}

std::vector<std::string> variables_with(const std::vector<std::string>& given) {
  std::vector<std::string> all = given;
  for (const std::string& variable : command_start().variables) {
    const std::string_view name = std::string_view(variable).substr(0, variable.find('=') + 1);
    const auto replaces_it = [&](const std::string& other) { return other.starts_with(name); };
    if (std::ranges::none_of(given, replaces_it)) all.push_back(variable);
  }
  return all;
}

std::vector<std::string> places_of(const std::string& program,
                                   const std::vector<std::string>& variables) {
  constexpr std::string_view kPath = "PATH=";
  if (program.empty() || program.find('/') != std::string::npos) return {program};
  const auto path =
      std::ranges::find_if(variables, [&](const auto& each) { return each.starts_with(kPath); });
  std::vector<std::string> places =
      split_at(':', path == variables.end() ? "/usr/bin:/bin" : path->substr(kPath.size()));
  for (std::string& place : places) place += (place.empty() ? "" : "/") + program;
  return places;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

// All is made ready beforehand, since the child runs in the worker's memory.
struct Launch {
  std::array<int, 3> streams;
  std::string folder;
  std::vector<std::string> places;
  std::vector<char*> arguments;
  std::vector<char*> variables;
  // The child's, if it could not start the program.
  volatile int error = 0;
  volatile bool is_folders_fault = false;
  const char* volatile failed_place = nullptr;
};

// The calls are raw where the shim or libc would write to memory that is the worker's.
[[noreturn]] [[gnu::noinline]] void become_command(Launch& launch) {
  // The kernel's form, of which only the handler matters. libc would refuse its own signals.
  const std::array<unsigned long, 4> by_default{};
  for (int number = 1; number < NSIG; ++number) {
    ::syscall(SYS_rt_sigaction, number, by_default.data(), nullptr, sizeof(std::uint64_t));
  }
  // By its own kernel session the host knows all that it starts. With no host to do so, it at least
  // ends with the worker.
  if (!state.has_processes || ::syscall(SYS_setsid) < 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int number = 0; number < std::ssize(launch.streams); ++number) {
    const int given = launch.streams[static_cast<std::size_t>(number)];
    if (given == number ? ::fcntl(given, F_SETFD, 0) < 0 : ::dup2(given, number) < 0) {
      launch.error = errno;
    }
  }
  sys::close_descriptors(launch.streams.size());
  if (launch.error == 0 && ::chdir(launch.folder.c_str()) != 0) {
    launch.error = errno;
    launch.is_folders_fault = true;
  }
  const std::uint64_t no_signals = 0;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, nullptr, sizeof no_signals);
  // As execvp: a file that cannot be run is the fault, if no later one can.
  int error = launch.error;
  for (std::size_t i = 0; launch.error == 0 && i < launch.places.size(); ++i) {
    const char* const place = launch.places[i].c_str();
    ::syscall(SYS_execve, place, launch.arguments.data(), launch.variables.data());
    const bool is_missing = errno == ENOENT || errno == ENOTDIR;
    if (is_missing && error != 0) continue;
    error = errno;
    launch.failed_place = place;
    if (!is_missing && error != EACCES) break;
  }
  launch.error = error;
  for (;;) ::syscall(SYS_exit_group, 127);
}

// Negative, with errno set, if there is no child.
[[gnu::noinline]] pid_t start_child(Launch& launch) {
  const std::uint64_t every_signal = UINT64_MAX;
  std::uint64_t mask = 0;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &every_signal, &mask, sizeof mask);
  // NOLINTBEGIN(*vfork*, *unsafe-functions): posix_spawn cannot change folder before glibc 2.29.
  const pid_t child = ::vfork();
  if (child == 0) become_command(launch);
  // NOLINTEND(*vfork*, *unsafe-functions)
  const int error = errno;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
  errno = error;
  return child;
}

int await_command(pid_t child) {
  for (;;) {
    int status = 0;
    int error = 0;
    {
      const WithoutGil unlocked;
      if (::waitpid(child, &status, 0) == child) return status;
      error = errno;
    }
    if (error != EINTR) {
      PyErr_SetString(PyExc_ChildProcessError,
                      "the command's exit status is lost, since the code of a step ignores SIGCHLD "
                      "or waits for every child");
      throw py::Error();
    }
    if (PyErr_CheckSignals() < 0) {
      command_start().unreaped.push_back(child);
      throw py::Error();
    }
  }
}

std::vector<std::string> advice_on(const Launch& launch) {
  std::string place = launch.failed_place == nullptr ? "" : launch.failed_place;
  if (!place.empty() && !place.starts_with('/')) place = launch.folder + "/" + place;
  std::vector<std::string> advice;
  try {
    for_each_item(guest_function("advice.children", "for_command")(
                      py::Ref::own(PyLong_FromLong(launch.error)), path_object(place)),
                  [&](PyObject* text) { advice.push_back(text_of(text)); });
  } catch (const py::Error&) {
    PyErr_Clear();
  }
  return advice;
}

}  // namespace

void note_start_for_commands(const std::string& workspace, const std::string& refusals) {
  CommandStart& start = command_start();
  start.workspace = workspace;
  start.refusals = refusals;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    start.variables.emplace_back(*variable);
  }
}

Reply run_command(Session& session, const wire::Command& command, std::string_view source) {
  CommandStart& start = command_start();
  std::erase_if(start.unreaped, [](pid_t pid) { return ::waitpid(pid, nullptr, WNOHANG) != 0; });
  ::unlink(start.refusals.c_str());

  std::vector<sys::Fd> outputs = session.channel->take_output_pipes();
  std::optional<sys::Fd> input = session.channel->take_input();
  if (!input) input.emplace(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  outputs.resize(2);
  std::vector<std::string> arguments = arguments_in(source);
  std::vector<std::string> variables = variables_with(command.variables);
  Launch launch{
      {input->get(), outputs[0].get(), outputs[1].get()},
      command.folder.starts_with('/') ? command.folder : start.workspace + "/" + command.folder,
      places_of(arguments.front(), variables),
      pointers_to(arguments),
      pointers_to(variables)};

  errno = EMFILE;
  const pid_t child = *input && outputs[0] && outputs[1] ? start_child(launch) : -1;
  if (child < 0) launch.error = errno;
  outputs.clear();
  input.reset();
  wire::CommandEnd end{static_cast<std::uint16_t>(child < 0 ? 0 : await_command(child)),
                       static_cast<std::uint8_t>(launch.error), launch.is_folders_fault};
  if (end.error != 0 || (end.wait_status != 0 && ::access(start.refusals.c_str(), F_OK) == 0)) {
    end.advice = advice_on(launch);
  }
  Reply reply;
  wire::write_record(reply.value, end);
  return reply;
}

}  // namespace stepbox::worker
