#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "sys/fd.h"

namespace stepbox::confine {

// Where a path leads, and which folders had a say in that. Found a name at a time, so that what is
// checked is what was opened, even while another session moves things about.
struct Route {
  // Empty if the path leads nowhere, and then `error` says why.
  sys::Fd target;
  int error = 0;
  std::string real_path;
  // The real paths of the folders that held a link on the way, or the name that failed.
  std::vector<std::string> turns;
  // The text of each link on the way, by the link's real path.
  std::map<std::string, std::string> links;

  // Whoever can write below one of `folders` could have chosen where this leads.
  bool is_steered_from(std::span<const std::string> folders) const;
};

// Whether the real path `path` is `folder` or lies below it. The root is the empty string, so that
// every folder's path is followed by a slash.
bool is_within(const std::string& path, const std::string& folder);

Route trace_route(const std::string& absolute_path);

}  // namespace stepbox::confine
