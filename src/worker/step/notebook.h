#pragma once

#include "values/python.h"

#include "worker/step/compile.h"
#include "worker/step/session.h"

// Steps as a notebook's cells. stepbox._guest.notebook does the work, for those that need any.
namespace stepbox::worker {

// As compile_step. Only a cell that is no Python is rewritten, and `source` is then replaced.
CompiledStep compile_cell(Session& session, py::Ref& source, const py::Ref& filename);

// Whether the cell ends with a semicolon, or else %%capture takes its last value, if it has one.
bool hides_value(const py::Ref& source, const py::Ref& value);

}  // namespace stepbox::worker
