#pragma once

#include <optional>

#include "host/launch/launcher.h"
#include "host/process/monitor.h"

namespace stepbox::host {

// As Python's subprocess gives it: the status, or minus a signal. Empty if the script was stopped,
// or if nobody saw how its process ended. `claimed` is from its wire::Exit.
std::optional<int> exit_code_of(const Ending& ending, std::optional<int> claimed,
                                Launcher& launcher);

}  // namespace stepbox::host
