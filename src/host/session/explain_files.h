#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/workspace/session_files.h"

// The words in which a model is told what became of files.
namespace stepbox::host {

// The code chose the name, and must not be able to pass it off as our words.
std::string quoted_path(std::string_view path);

// Which files are back, in one or two sentences. Empty if none is.
std::string describe_restored_files(const Restoration& restoration);

// One warning for each reason why files are not back. `budget` is that of the copies.
std::vector<std::string> warn_of_unrestored_files(const Restoration& restoration,
                                                  std::uint64_t budget, bool is_rollback);

// Says that the list of a step's files is cut short, if it is.
std::vector<std::string> warn_of_unlisted_files(const ChangedFiles& changed);

}  // namespace stepbox::host
