#include "host/workspace/file_names.h"

#include <algorithm>

namespace stepbox::host {
namespace {

// "tmp", eight random characters, and perhaps an extension. "tmp_results" is a name that a model
// gives, and one that tempfile gives only once in 400 times.
bool is_from_tempfile(std::string_view name) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  constexpr std::string_view kRandom = "abcdefghijklmnopqrstuvwxyz0123456789_";
  const std::string_view stem = name.substr(0, name.find('.'));
  if (!stem.starts_with("tmp") || stem.size() != 11) return false;
  const bool is_word =
      stem[3] == '_' && stem.find_first_not_of(kLetters, 4) == std::string_view::npos;
  return !is_word && stem.find_first_not_of(kRandom) == std::string_view::npos;
}

}  // namespace

std::string_view main_file_of(std::string_view path) {
  for (const std::string_view suffix : kSideFileSuffixes) {
    if (!path.ends_with(suffix)) continue;
    const std::string_view main = path.substr(0, path.size() - suffix.size());
    if (!main.empty() && !main.ends_with('/')) return main;
  }
  return path;
}

bool is_cache(std::string_view path) {
  if (path.starts_with(".shm.")) return true;
  for (std::size_t slash = 0; (slash = path.find('/')) != std::string_view::npos;
       path.remove_prefix(slash + 1)) {
    const std::string_view folder = path.substr(0, slash);
    if (folder == "__pycache__" ||
        (folder.starts_with('.') && folder.find("cache") != std::string_view::npos)) {
      return true;
    }
  }
  return false;
}

bool is_by_product(std::string_view path) {
  const std::string_view top = path.substr(0, path.find('/'));
  return is_cache(path) || (top != path && top.starts_with('.')) || is_from_tempfile(top);
}

bool is_kept_by_tool(std::string_view path, const std::function<bool(const std::string&)>& exists) {
  constexpr auto kNames =
      std::to_array<std::string_view>({".git", ".hg", ".jj", ".svn", "node_modules"});
  for (std::size_t start = 0, slash = 0; (slash = path.find('/', start)) != std::string_view::npos;
       start = slash + 1) {
    const std::string folder(path.substr(0, slash + 1));
    if (std::ranges::count(kNames, path.substr(start, slash - start)) > 0 ||
        exists(folder + "pyvenv.cfg") || exists(folder + "CACHEDIR.TAG")) {
      return true;
    }
  }
  return false;
}

}  // namespace stepbox::host
