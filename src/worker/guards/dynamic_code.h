#pragma once

#include "worker/syntax/tree.h"

// Text that the code gives to `exec`, `eval` or `compile` is the code's own too.
namespace stepbox::worker::guards {

// Even with no rule or counter, since a later step may count what this one defines.
void install_dynamic_code();

// Under the rules in force. Imports and callables are checked when they run.
py::Ref compile_dynamic(const syntax::Source& source);

}  // namespace stepbox::worker::guards
