#pragma once

#include "values/python.h"

#include <string>

#include "wire/messages.h"

namespace stepbox::worker {

// `filename` is the step's, or None. Never throws, whatever the code has done to the interpreter.
wire::Failure describe_exception(const py::Ref& exception, PyObject* filename);

// The same, for what the compiler raised.
wire::Failure describe_syntax_error(const py::Ref& exception, PyObject* filename);

// Keeps the start and the end of a text that may be huge.
std::string bounded(std::string text);

}  // namespace stepbox::worker
