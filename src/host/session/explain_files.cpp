#include "host/session/explain_files.h"

#include <algorithm>

#include "host/session/text.h"

namespace stepbox::host {
namespace {

constexpr std::size_t kShownPaths = 10;
constexpr std::size_t kShownPathSize = 200;

std::string listed(const std::vector<std::string>& paths) {
  std::string text;
  for (std::size_t i = 0; i < std::min(paths.size(), kShownPaths); ++i) {
    text += (i == 0 ? "" : ", ") + quoted_path(paths[i]);
  }
  if (paths.size() <= kShownPaths) return text;
  return text + " and " + format_count(paths.size() - kShownPaths) + " more";
}

std::string reason_text(NotRestored reason, std::uint64_t budget) {
  switch (reason) {
    case NotRestored::kOutside:
      return "outside the workspace";
    case NotRestored::kTooLarge:
      return "over the " + format_size(budget) + " of files that copies are kept of";
    case NotRestored::kShared:
      return "also in use by the host or another session during the step";
    case NotRestored::kUnknown:
      return "a mount, or a folder that is closed or too deep";
    case NotRestored::kFailed:
    case NotRestored::kDamaged:
      break;
  }
  return "could not be copied or written";
}

}  // namespace

std::string quoted_path(std::string_view path) {
  const bool is_cut = path.size() > kShownPathSize;
  std::string text = valid_utf8(is_cut ? path.substr(path.size() - kShownPathSize) : path);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return (is_cut ? "'..." : "'") + text + "'";
}

std::string describe_restored_files(const Restoration& restoration) {
  if (restoration.is_whole()) {
    return std::string("All files in the workspace are back as they were before the step") +
           (restoration.failures.empty() ? "" : ", except those named in the warnings") +
           ". Tools called are not undone.";
  }
  if (restoration.open_files.empty()) return {};
  return "The files that were open before the step are back as they were then: " +
         listed(restoration.open_files) + ". Other files written and tools called are not undone.";
}

std::vector<std::string> warn_of_unrestored_files(const Restoration& restoration,
                                                  std::uint64_t budget, bool is_rollback) {
  std::vector<std::string> warnings;
  if (restoration.extent == Moment::Extent::kUnreadable) {
    warnings.emplace_back(
        "The workspace could not be put back as a whole, because the host could not read it, or "
        "something was still writing there.");
  }
  if (restoration.extent == Moment::Extent::kTooMany) {
    warnings.emplace_back(
        "The workspace could not be put back as a whole, because it holds too many files, or a "
        "folder that was moved is closed or too deep.");
  }
  if (restoration.is_unchecked) {
    warnings.emplace_back(
        "The files that were open before the step could not be saved, and were not put back. "
        "Open them again before you use them.");
  }
  std::map<NotRestored, std::vector<std::string>> by_reason;
  for (const auto& [path, reason] : restoration.failures) by_reason[reason].push_back(path);
  for (const auto& [reason, paths] : by_reason) {
    warnings.push_back((is_rollback ? "Not rolled back (" : "Not restored (") +
                       reason_text(reason, budget) + "): " + listed(paths) +
                       (reason == NotRestored::kDamaged
                            ? ". It was put back in part, and is damaged."
                        : is_rollback ? ". What the step wrote there stays."
                                      : ". What was written there since the checkpoint stays."));
  }
  if (!restoration.revoked.empty()) {
    warnings.push_back("What the variables have open of " +
                       listed({restoration.revoked.begin(), restoration.revoked.end()}) +
                       " is out of date, and can no longer write there. Open it again.");
  }
  return warnings;
}

std::vector<std::string> warn_of_unlisted_files(const ChangedFiles& changed) {
  std::vector<std::string> warnings;
  if (changed.count > changed.listed.size()) {
    warnings.push_back("The step changed " + format_count(changed.count) +
                       " files. Only the first " + format_count(changed.listed.size()) +
                       " are listed (Result.files).");
  }
  if (changed.has_overflowed) {
    warnings.emplace_back(
        "The workspace holds too many files to follow them all, so the list of a step's files "
        "(Result.files) may miss some.");
  }
  return warnings;
}

}  // namespace stepbox::host
