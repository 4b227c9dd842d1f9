#include "worker/step/step.h"

#include <frameobject.h>

#include <algorithm>

#include "worker/cpython/guest.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"
#include "worker/runtime/stop.h"
#include "worker/step/compile.h"
#include "worker/step/failure.h"
#include "worker/step/notebook.h"
#include "worker/step/streams.h"

namespace stepbox::worker {
namespace {

// A last value is there to be shown. One that is wanted whole is a final answer or a variable.
constexpr std::uint64_t kMaxLastValue = std::uint64_t{8} << 20;

// Appends a weak reference to each function's or class's code within `code`, however deep.
void watch_inner_code(const py::Ref& code, const py::Ref& references) {
  PyObject* constants = reinterpret_cast<PyCodeObject*>(code.get())->co_consts;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(constants); ++i) {
    PyObject* inner = PyTuple_GET_ITEM(constants, i);
    if (!PyCode_Check(inner)) continue;
    py::check(
        PyList_Append(references.get(), py::Ref::own(PyWeakref_NewRef(inner, nullptr)).get()));
    watch_inner_code(py::Ref::borrow(inner), references);
  }
}

py::Ref take_global(const Session& session, const char* name) {
  py::Ref value = py::Ref::borrow(PyDict_GetItemString(session.globals.get(), name));
  if (value) py::check(PyDict_DelItemString(session.globals.get(), name));
  return value;
}

py::Ref await(const py::Ref& coroutine) {
  const py::Ref run = guest_function("step.awaiting", "run");
  set_awaiting_coroutine(coroutine.get());
  PyObject* result = PyObject_CallOneArg(run.get(), coroutine.get());
  set_awaiting_coroutine(nullptr);
  return py::Ref::own(result);
}

py::Ref evaluate(const Session& session, const CompiledStep& step) {
  PyObject* globals = session.globals.get();
  if (step.prelude) py::Ref::own(PyEval_EvalCode(step.prelude.get(), globals, globals));
  py::Ref result = py::Ref::own(PyEval_EvalCode(step.code.get(), globals, globals));
  if ((reinterpret_cast<PyCodeObject*>(step.code.get())->co_flags & CO_COROUTINE) != 0) {
    result = await(result);
  }
  return step.is_expression ? result : take_global(session, kValueName);
}

bool is_clean_exit(const py::Ref& exception) {
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_SystemExit) == 0) return false;
  PyObject* code = reinterpret_cast<PySystemExitObject*>(exception.get())->code;
  // Any int's own value, as Python takes it: pytest.main() gives an enum, and False is one too.
  return code == nullptr || code == Py_None ||
         (PyLong_Check(code) && PyLong_Type.tp_as_number->nb_bool(code) == 0);
}

// The last line that is neither blank nor a comment.
int last_line_of(std::string_view source) {
  for (;;) {
    source = source.substr(0, source.find_last_not_of(" \t\r\n") + 1);
    const std::size_t start = source.rfind('\n') + 1;
    if (source.empty() || source[source.find_first_not_of(" \t", start)] != '#') break;
    source = source.substr(0, start);
  }
  return static_cast<int>(std::ranges::count(source, '\n')) + 1;
}

// The innermost line of the step `filename` that `exception` has passed through.
LastPlace place_of(const py::Ref& exception, PyObject* filename) {
  py::Ref code;
  int line = 0;
  const auto* raised = reinterpret_cast<PyBaseExceptionObject*>(exception.get());
  PyObject* first = raised->traceback == Py_None ? nullptr : raised->traceback;
  for (auto* entry = reinterpret_cast<PyTracebackObject*>(first); entry != nullptr;
       entry = entry->tb_next) {
    PyCodeObject* running = PyFrame_GetCode(entry->tb_frame);
    py::Ref owned = py::Ref::own(reinterpret_cast<PyObject*>(running));
    if (PyUnicode_Compare(running->co_filename, filename) != 0) continue;
    code = std::move(owned);
    line = std::max(0, PyCode_Addr2Line(running, entry->tb_lasti));
  }
  return {std::move(code), line};
}

// numpy allocates past Python's allocator. Its request for more than the machine has fails, where
// a smaller one is stopped at the limit. Zero for any other exception.
std::uint64_t size_refused_to_numpy(const py::Ref& exception) {
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_MemoryError) == 0) return 0;
  try {
    const py::Ref size = exception.attribute("_total_size");
    return static_cast<std::uint64_t>(py::check(PyLong_AsLongLong(size.get())));
  } catch (const py::Error&) {
    PyErr_Clear();
    return 0;
  }
}

bool reads_the_same_anywhere(PyObject* value) {
  return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyUnicode_CheckExact(value) ||
         PyBool_Check(value);
}

wire::Buffer encode_last_value(const Session& session, const py::Ref& value) {
  try {
    wire::Buffer copy = values::encode(value.get(), session.converter.get(),
                                       std::min(kMaxLastValue, session.max_value_size()));
    if (reads_the_same_anywhere(value.get())) return copy;
    const py::Ref shown = session.converter.attribute("with_own_text")(value);
    if (shown.get() == Py_None) return copy;
    return values::encode(shown.get(), session.converter.get(), values::kUnbounded);
  } catch (const py::Error&) {
    if (stop_raised()) throw;
    PyErr_Clear();
  }
  const py::Ref opaque = session.converter.attribute("opaque")(value);
  return values::encode(opaque.get(), session.converter.get(), values::kUnbounded);
}

class Step {
 public:
  Step(Session& session, std::uint32_t number)
      : session_(session),
        filename_(py::text(std::string(kStepFilePrefix) + std::to_string(number) + ">")) {}

  Reply run(std::string_view source) {
    session_.answer.reset();
    attempt([&] { compile_and_run(source); });
    // The step's outcome is settled, and what follows is ours: a later stop is a new one.
    if (stop_raised() && session_.answer) {
      forbid_stop();
      allow_stop();
    }
    if (session_.answer) {
      reply_.done.is_final_answer = true;
      reply_.value = *std::exchange(session_.answer, std::nullopt);
    }
    attempt([&] { end_outputs(); });
    attempt([&] { tidy_up(); });
    return std::move(reply_);
  }

 private:
  template <class Action>
  void attempt(Action action) {
    try {
      action();
    } catch (const py::Error&) {
      note(py::take_exception());
    }
  }

  void compile_and_run(std::string_view source) {
    py::Ref text = source_object(source);
    session_.add_source(filename_, text);
    CompiledStep step;
    try {
      step = session_.dialect.notebook ? compile_cell(session_, text, filename_)
                                       : compile_step(text.get(), filename_.get(),
                                                      session_.globals.get(), session_.dialect);
    } catch (const py::Error&) {
      if (stop_raised()) throw;
      reply_.done.failure = describe_syntax_error(py::take_exception(), filename_.get());
      return;
    }
    for (const wire::Finding& finding : step.warnings) {
      const WithoutGil unlocked;
      session_.channel->send_warning(
          bounded("Line " + std::to_string(finding.line) + ": " + finding.message));
    }
    if (step.refusal) {
      refuse(*step.refusal);
      return;
    }
    inner_code_ = py::Ref::own(PyList_New(0));
    watch_inner_code(step.code, inner_code_);
    if (step.prelude) watch_inner_code(step.prelude, inner_code_);
    reply_.done.keeps_source = PyList_GET_SIZE(inner_code_.get()) > 0;
    value_ = evaluate(session_, step);
    if (session_.dialect.notebook && hides_value(text, value_)) value_ = {};
    if (value_ && value_.get() != Py_None && !session_.answer) {
      const LastPlace place(step.code, last_line_of(source));
      reply_.value = encode_last_value(session_, value_);
    }
  }

  void refuse(const Refusal& refusal) {
    const py::Ref quote = guest_function("step.sources", "quote")(
        filename_, py::Ref::own(PyLong_FromUnsignedLong(refusal.line)));
    reply_.done.failure = wire::Failure{
        .kind =
            refusal.kind == "int_size" ? wire::FailureKind::kIntSize : wire::FailureKind::kPolicy,
        .type = refusal.type,
        .message = bounded(refusal.message),
        .line = refusal.line,
        .traceback = bounded(py::utf8(quote.get()) + refusal.type + ": " + refusal.message + "\n"),
        .ran = false};
  }

  void note(const py::Ref& exception) {
    if (reply_.done.failure || is_clean_exit(exception)) return;
    const bool is_ordinary = PyErr_GivenExceptionMatches(exception.get(), PyExc_Exception) != 0;
    if (stop_raised() && (!is_ordinary || !session_.answer)) return;
    const LastPlace place = place_of(exception, filename_.get());
    if (const std::uint64_t size = size_refused_to_numpy(exception);
        size > state.limits.memory.value_or(UINT64_MAX)) {
      report_limit(wire::InnerLimit::kAllocation, size);
    }
    wire::Failure failure = describe_exception(exception, filename_.get());
    if (session_.answer || reply_.done.is_final_answer) {
      warn("After final_answer, the clean-up raised " + failure.type + ": " + failure.message);
    } else {
      reply_.done.failure = std::move(failure);
    }
  }

  void warn(std::string text) {
    if (reply_.done.warnings.size() < kMaxWarnings)
      reply_.done.warnings.push_back(bounded(std::move(text)));
  }

  void end_outputs() {
    const py::Ref warnings =
        session_.end_outputs(value_ ? value_ : py::Ref::borrow(Py_None),
                             py::Ref::borrow(stop_raised() ? Py_True : Py_False));
    for_each_item(warnings, [&](PyObject* warning) { warn(py::utf8(warning)); });
  }

  void tidy_up() {
    value_ = {};
    take_global(session_, kValueName);
    if (take_global(session_, "final_answer")) {
      warn(
          "The code bound the name final_answer, which ends a step and is always there. It has "
          "been restored: use another name.");
    }
    if (reply_.done.keeps_source) {
      for_each_item(session_.keep_source(filename_, inner_code_), [&](PyObject* step) {
        reply_.done.released_sources.push_back(static_cast<std::uint32_t>(PyLong_AsLong(step)));
      });
    } else {
      session_.drop_source(filename_);
    }
    for (std::string& warning : settle_streams()) warn(std::move(warning));
  }

  Session& session_;
  const py::Ref filename_;
  py::Ref inner_code_;
  py::Ref value_;
  Reply reply_;
};

}  // namespace

py::Ref source_object(std::string_view source) {
  return py::Ref::own(
      PyUnicode_DecodeUTF8(source.data(), static_cast<Py_ssize_t>(source.size()), "surrogatepass"));
}

Reply run_step(Session& session, std::uint32_t number, std::string_view source) {
  return Step(session, number).run(source);
}

}  // namespace stepbox::worker
