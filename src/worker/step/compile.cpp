#include "worker/step/compile.h"

#include <algorithm>

#include "worker/check/check.h"
#include "worker/guards/own_code.h"
#include "worker/guards/state.h"
#include "worker/runtime/state.h"
#include "worker/syntax/ending.h"
#include "worker/syntax/step_value.h"
#include "worker/syntax/words.h"

namespace stepbox::worker {
namespace {

using guards::compile_plain;

// More than this would bury the step's own output.

// What earlier steps have imported from __future__. It stays in force, as in a REPL.
int future_flags = 0;

syntax::Source step_source(PyObject* text, const py::Ref& filename) {
  return {py::Ref::borrow(text), filename, Py_file_input,
          PyCF_ALLOW_TOP_LEVEL_AWAIT | future_flags};
}

syntax::Source part_of(const syntax::Source& step, std::string_view text, int start) {
  return {py::text(text), step.filename, start, step.flags};
}

// The expression that starts at `ending`, apart from the statements before it. An error is the one
// that the whole step gives as a module, whose warnings have been given by then.
CompiledStep compile_in_parts(const syntax::Source& step, const syntax::Ending& ending) {
  const std::string_view before = step.utf8().substr(0, ending.offset);
  std::string in_place(static_cast<std::size_t>(std::ranges::count(before, '\n')), '\n');
  in_place += step.utf8().substr(ending.offset);
  try {
    CompiledStep parts{.is_expression = true};
    syntax::Source expression = part_of(step, in_place, Py_eval_input);
    if (!ending.is_alone) {
      parts.prelude = compile_plain(part_of(step, before, Py_file_input));
      expression.flags |=
          reinterpret_cast<PyCodeObject*>(parts.prelude.get())->co_flags & PyCF_MASK;
    }
    parts.code = compile_plain(expression);
    return parts;
  } catch (const py::Error&) {
    PyErr_Clear();
    const syntax::Quiet quiet;
    step.compile();
    return {};
  }
}

// Building `ast` objects costs more than all the rest of a small step, so most steps do without.
// Gives no code if the step needs a tree.
CompiledStep compile_from_text(const syntax::Source& step, const wire::Dialect& dialect) {
  if (dialect.statement_values || !dialect.protected_names.empty() || guards::needs_hooks(step)) {
    return {};
  }
  const std::string_view text = step.utf8();
  if (check::deserves_check(text, guards::terms().rules)) return {};

  const syntax::Ending ending = syntax::find_ending(text);
  if (ending.kind == syntax::Ending::kStatement) return {.code = compile_plain(step)};
  const bool may_await = syntax::has_word(text, {"await", "async"});
  if (ending.kind == syntax::Ending::kUnsure || may_await) return {};
  return compile_in_parts(step, ending);
}

CompiledStep keeping_futures(CompiledStep step) {
  if (step.code) keep_future_flags(reinterpret_cast<PyCodeObject*>(step.code.get())->co_flags);
  return step;
}

std::optional<Refusal> protect_names(const check::Knowledge& step, const wire::Dialect& dialect) {
  for (const syntax::Binding& binding : step.scopes().bindings()) {
    if (binding.scope == &step.tree().root() &&
        std::ranges::count(dialect.protected_names, binding.name) > 0) {
      return Refusal{
          "policy", guards::kPolicyErrorName,
          "Cannot assign to name '" + binding.name + "': doing this would erase the existing tool!",
          binding.node->line()};
    }
  }
  return std::nullopt;
}

Refusal refusal_for(const wire::Finding& finding) {
  if (finding.rule == "int_size")
    return {"int_size", "OverflowError", finding.message, finding.line};
  return {"policy", finding.rule == "imports" ? "ImportError" : guards::kPolicyErrorName,
          finding.message, finding.line};
}

wire::Finding syntax_finding(const py::Ref& error) {
  wire::Finding finding{"syntax", 1, "", true};
  py::Ref message = error;
  if (PyErr_GivenExceptionMatches(error.get(), PyExc_SyntaxError) != 0) {
    message = error.attribute("msg");
    const py::Ref line = error.attribute("lineno");
    if (PyLong_Check(line.get()))
      finding.line = static_cast<std::uint32_t>(std::max(1L, PyLong_AsLong(line.get())));
  }
  finding.message = std::string(Py_TYPE(error.get())->tp_name) + ": " +
                    py::utf8(py::Ref::own(PyObject_Str(message.get())).get());
  return finding;
}

}  // namespace

int keep_future_flags(int flags) { return future_flags |= flags & PyCF_MASK; }

CompiledStep compile_step(PyObject* source, PyObject* filename, PyObject* globals,
                          const wire::Dialect& dialect) {
  const syntax::Source text = step_source(source, py::Ref::borrow(filename));
  CompiledStep step = compile_from_text(text, dialect);
  if (step.code) return keeping_futures(std::move(step));

  const guards::Terms& terms = guards::terms();
  syntax::Tree tree(text);
  check::Knowledge knowledge(tree, globals);
  step.refusal = protect_names(knowledge, dialect);
  for (wire::Finding& finding : check::check_all(knowledge, terms.rules, state.limits)) {
    // A caller who set a counter expects it to be what ends a loop.
    if (finding.rule == "endless_loop" && guards::is_counting()) finding.certain = false;
    if (finding.certain && !step.refusal) {
      step.refusal = refusal_for(finding);
    } else if (step.warnings.size() < kMaxWarnings) {
      step.warnings.push_back(std::move(finding));
    }
  }
  syntax::keep_value(tree, kValueName, dialect.statement_values);
  // Even if refused: the compiler finds syntax errors that the parser does not, and those come
  // first.
  py::Ref code = guards::compile_guarded(tree, guards::is_counting());
  if (!step.refusal) step.code = std::move(code);
  return keeping_futures(std::move(step));
}

CompiledStep compile_file(const py::Ref& source, const py::Ref& filename) {
  const syntax::Source text{source, filename};
  const wire::Rules& rules = guards::terms().rules;
  if (!rules.imports && !guards::needs_hooks(text)) return {.code = compile_plain(text)};

  syntax::Tree tree(text);
  check::Knowledge knowledge(tree, nullptr);
  check::Findings findings;
  check::check_imports(knowledge, rules, findings);
  check::check_syntax_rules(tree, rules, findings);
  check::check_callables(knowledge, rules, findings);
  py::Ref code = guards::compile_guarded(tree, guards::is_counting());
  std::erase_if(findings, [](const wire::Finding& finding) { return !finding.certain; });
  if (findings.empty()) return {.code = std::move(code)};
  return {.refusal = refusal_for(std::ranges::min(findings, {}, &wire::Finding::line))};
}

std::vector<wire::Finding> check_source(PyObject* source) {
  const syntax::Quiet quiet;
  std::optional<syntax::Tree> tree;
  try {
    tree.emplace(step_source(source, py::text("<check>"))).compile();
  } catch (const py::Error&) {
    return {syntax_finding(py::take_exception())};
  }
  check::Knowledge knowledge(*tree, nullptr);
  check::Findings findings = check::check_all(knowledge, guards::terms().rules, state.limits);
  if (findings.size() > kMaxFindings) {
    std::ranges::stable_partition(findings, &wire::Finding::certain);
    findings.resize(kMaxFindings);
  }
  return findings;
}

}  // namespace stepbox::worker
