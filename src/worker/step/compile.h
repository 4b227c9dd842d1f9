#pragma once

#include "values/python.h"

#include <optional>
#include <string>
#include <vector>

#include "wire/terms.h"

namespace stepbox::worker {

// Where compiled code leaves the step's value, in its globals. The caller takes it out again.
inline constexpr const char* kValueName = "<value>";

// The most that one reply to the host carries.
inline constexpr std::size_t kMaxWarnings = 10;
inline constexpr std::size_t kMaxFindings = 1000;

struct Refusal {
  std::string kind;  // "policy" or "int_size".
  std::string type;  // The exception's class name.
  std::string message;
  std::uint32_t line = 0;
};

struct CompiledStep {
  // Empty if refused. Evaluating it gives a coroutine if the step has a top-level await, and
  // otherwise the step's value if `is_expression`.
  py::Ref code;
  bool is_expression = false;
  // May be empty. The statements before the last expression, to be evaluated before `code`.
  py::Ref prelude;
  std::optional<Refusal> refusal;
  std::vector<wire::Finding> warnings;
};

// Checks and compiles a step under the rules and limits in force (guards/guards.h). `globals` is
// the session's namespace, which the check may read. Throws py::Error with CPython's SyntaxError.
CompiledStep compile_step(PyObject* source, PyObject* filename, PyObject* globals,
                          const wire::Dialect& dialect);

// Puts imports from __future__ in force for later steps, and returns the flags of all that are.
int keep_future_flags(int flags);

// Compiles the bytes of a script, as `python FILE` does. Only the policy can refuse it.
CompiledStep compile_file(const py::Ref& source, const py::Ref& filename);

// The findings alone, for `stepbox.check`. A syntax error is a finding too. Runs nothing.
std::vector<wire::Finding> check_source(PyObject* source);

}  // namespace stepbox::worker
