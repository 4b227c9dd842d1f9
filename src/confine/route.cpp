#include "confine/route.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

namespace stepbox::confine {
namespace {

constexpr std::size_t kMaxLinks = 40;  // As in the kernel.

std::string take_name(std::string& path) {
  const std::size_t end = path.find('/');
  std::string name = path.substr(0, end);
  path.erase(0, end == std::string::npos ? end : end + 1);
  return name;
}

void go_to_root(Route& route) {
  route.target = sys::Fd(sys::check(::open("/", O_PATH | O_CLOEXEC), "open the root folder"));
  route.real_path.clear();
}

// Puts the link's text in front of what is left of the path. False, with errno set, if it cannot.
bool follow(Route& route, int link, const std::string& name, std::string& rest) {
  std::array<char, PATH_MAX> text;
  const ssize_t size = ::readlinkat(link, "", text.data(), text.size());
  if (size <= 0) return false;
  std::string& known = route.links[route.real_path + "/" + name];
  rest.insert(0, known.assign(text.data(), static_cast<std::size_t>(size)) + "/");
  if (text[0] == '/') go_to_root(route);
  errno = ELOOP;
  return route.turns.size() <= kMaxLinks;
}

}  // namespace

bool is_within(const std::string& path, const std::string& folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

bool Route::is_steered_from(std::span<const std::string> folders) const {
  return std::ranges::any_of(turns, [&](const std::string& turn) {
    return std::ranges::any_of(folders,
                               [&](const auto& folder) { return is_within(turn, folder); });
  });
}

Route trace_route(const std::string& absolute_path) {
  Route route;
  go_to_root(route);
  for (std::string rest = absolute_path; !rest.empty();) {
    const std::string name = take_name(rest);
    if (name.empty() || name == ".") continue;
    sys::Fd next(::openat(route.target.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat status{};
    const bool found = next && ::fstat(next.get(), &status) == 0;
    if (found && !S_ISLNK(status.st_mode)) {
      route.target = std::move(next);
      if (name != "..") {
        route.real_path += "/" + name;
      } else if (!route.real_path.empty()) {
        route.turns.push_back(route.real_path);
        route.real_path.erase(route.real_path.rfind('/'));
      }
      continue;
    }
    route.turns.push_back(route.real_path);
    if (found && follow(route, next.get(), name, rest)) continue;
    route.error = errno;
    route.target.reset();
    break;
  }
  return route;
}

}  // namespace stepbox::confine
