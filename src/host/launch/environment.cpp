#include "host/launch/environment.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "sys/fd.h"

namespace stepbox::host {
namespace {

constexpr const char* kShimName = "/_shim.so";

std::string quoted_for_shell(const std::string& text) {
  std::string quoted = "'";
  for (const char byte : text) quoted += byte == '\'' ? std::string("'\\''") : std::string(1, byte);
  return quoted + "'";
}

void write_script(const std::string& path, const std::string& command) {
  const std::string text = "#!/bin/sh\nexec " + command + " \"$@\"\n";
  const sys::Fd file(
      sys::check(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0700),
                 "make " + path));
  sys::check(::write(file.get(), text.data(), text.size()), "write " + path);
}

// Makes a folder below `pool_folder` with `python` and `pip` for the code's PATH, and returns it.
// An interpreter's own folder may lack either name, or give it to another version.
std::string make_commands(const std::string& pool_folder, const std::string& python) {
  std::string folder = pool_folder + "/bin";
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) sys::fail("make " + folder);
  for (const char* version : {"", "3"}) {
    write_script(folder + "/python" + version, quoted_for_shell(python));
    write_script(folder + "/pip" + version, quoted_for_shell(python) + " -m pip");
  }
  return folder;
}

// The shim (src/shim), by a name that LD_PRELOAD can hold. Empty if there is none.
// The loader splits that variable at spaces and colons, and has no way to quote them.
std::string preloadable_shim(const std::string& pool_folder, const std::string& keeper_program) {
  const auto is_plain = [](const std::string& path) {
    return path.find_first_of(" :$") == std::string::npos;
  };
  std::string shim = keeper_program.substr(0, keeper_program.rfind('/')) + kShimName;
  if (is_plain(shim)) return shim;
  const std::string link = pool_folder + kShimName;
  return is_plain(link) && (::symlink(shim.c_str(), link.c_str()) == 0 || errno == EEXIST) ? link
                                                                                           : "";
}

}  // namespace

Command template_command(const PoolSettings& settings, const std::string& pool_folder) {
  std::map<std::string, std::string> variables{
      {"LANG", "C.UTF-8"},
      {"PATH", "/usr/local/bin:/usr/bin:/bin"},
  };
  // A naive datetime must mean the same on both sides.
  for (const char* name : {"TZ", "TZDIR"}) {
    if (const char* value = std::getenv(name)) variables[name] = value;
  }
  // Some interpreters cannot start without these. The template unsets those that it is told of.
  std::string borrowed;
  for (const char* name : {"LD_LIBRARY_PATH", "PYTHONHOME"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || settings.policy.env.contains(name)) continue;
    variables[name] = value;
    borrowed += std::string(name) + " ";
  }
  // A step that runs again in another pool must find its sets in the same order.
  if (!settings.policy.env.contains("PYTHONHASHSEED")) {
    variables["PYTHONHASHSEED"] = "0";
    borrowed += "PYTHONHASHSEED ";
  }
  if (settings.policy.processes) {
    const std::string commands = make_commands(pool_folder, settings.python);
    const std::string interpreters = settings.python.substr(0, settings.python.rfind('/'));
    variables["PATH"] = commands + ":" + interpreters + ":" + variables["PATH"];
    variables["STEPBOX_COMMANDS"] = commands;
  }
  for (const auto& [name, value] : settings.policy.env) variables[name] = value;
  std::string& preloads = variables["LD_PRELOAD"];
  const std::string preloaded = preloads.empty() ? "LD_PRELOAD" : "";
  preloads +=
      (preloads.empty() ? "" : ":") + preloadable_shim(pool_folder, settings.keeper_program);
  // Child processes need them as much as the template does, and the shim if they are confined.
  const bool is_confined = settings.policy.confinement != Confinement::kOff;
  variables["STEPBOX_UNSET"] =
      settings.policy.processes ? (is_confined ? "" : preloaded) : borrowed + preloaded;

  // Output is unbuffered, so that a kill loses none of it.
  Command command{{settings.python, "-s", "-u", "-X", "utf8"}, {}};
  command.arguments.insert(command.arguments.end(), settings.boot.begin(), settings.boot.end());
  for (const auto& [name, value] : variables) {
    command.environment.push_back(std::string(name).append("=").append(value));
  }
  return command;
}

}  // namespace stepbox::host
