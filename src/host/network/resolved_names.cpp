#include "host/network/resolved_names.h"

#include <algorithm>

namespace stepbox::host {

void ResolvedNames::note(const std::string& name, const Address& address, sys::Instant now) {
  const std::lock_guard lock(mutex_);
  found_[{address, name}] = now;
  if (found_.size() > kMostPairs) {
    found_.erase(std::ranges::min_element(found_, {}, [](const auto& one) { return one.second; }));
  }
}

std::vector<std::string> ResolvedNames::names_of(const Address& address, sys::Instant now) {
  const std::lock_guard lock(mutex_);
  std::multimap<sys::Instant, std::string, std::greater<>> by_age;
  for (auto at = found_.lower_bound({address, ""});
       at != found_.end() && at->first.first == address; ++at) {
    if (now - at->second < kLife) by_age.emplace(at->second, at->first.second);
  }
  std::vector<std::string> names;
  names.reserve(by_age.size());
  for (auto& [when, name] : by_age) names.push_back(std::move(name));
  return names;
}

}  // namespace stepbox::host
