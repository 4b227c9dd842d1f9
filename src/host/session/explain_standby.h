#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/process/checkpoint.h"
#include "wire/launch.h"

// What the model and the operator are told of the things that a standby does not hold.
namespace stepbox::host {

std::vector<std::string> promotion_warnings(const StandbyContents& contents,
                                            wire::Promotion reason);

bool restores_python_threads(const StandbyContents& contents);

// Why the standby cannot live beside its worker, if it cannot.
std::optional<std::string> obstacle_to_fork(const StandbyContents& contents);

}  // namespace stepbox::host
