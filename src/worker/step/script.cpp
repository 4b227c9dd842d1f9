#include "worker/step/script.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <memory>

#include "worker/cpython/guest.h"
#include "worker/guards/guards.h"
#include "worker/runtime/stack_sampler.h"
#include "worker/runtime/state.h"
#include "worker/step/compile.h"
#include "worker/step/dropped_streams.h"
#include "worker/step/failure.h"
#include "worker/step/script_setting.h"

namespace stepbox::worker {
namespace {

// What CPython exits with if its last flush fails.
constexpr int kFlushFailed = 120;

struct Program {
  Program(const wire::Script& script, std::string_view source)
      : source(source), name(script.name), filename(script_filename(script)) {}

  void compile() {
    const py::Ref bytes = py::Ref::own(
        PyBytes_FromStringAndSize(source.data(), static_cast<Py_ssize_t>(source.size())));
    compiled = compile_file(bytes, filename);
  }

  std::string source;
  std::string name;
  py::Ref filename;
  CompiledStep compiled;
};

// Never destroyed at exit, since the interpreter may have shut down by then.
Program* kept = nullptr;
ScriptSetting* setting = nullptr;
bool is_running = false;

void set_up_script(const Session& session, const wire::Script& script) {
  if (setting != nullptr && setting->suits(script)) return;
  leave_script_setting();
  setting = new ScriptSetting(script, session.globals);
}

wire::Failure describe_refusal(const Program& program) {
  const Refusal& refusal = *program.compiled.refusal;
  return {.kind = wire::FailureKind::kPolicy,
          .type = refusal.type,
          .message = bounded(refusal.message),
          .line = refusal.line,
          .traceback = bounded("  File \"" + py::utf8(program.filename.get()) + "\", line " +
                               std::to_string(refusal.line) + "\n" + refusal.type + ": " +
                               refusal.message + "\n"),
          .ran = false};
}

void remove_name(PyObject* dict, const char* name) {
  if (PyDict_DelItemString(dict, name) < 0) PyErr_Clear();
}

void flush_standard_streams() {
  static PyObject* const flush = PyUnicode_InternFromString("flush");
  for (const char* name : {"stderr", "stdout"}) {
    const py::Ref stream = py::Ref::borrow(PySys_GetObject(name));
    if (stream) Py_XDECREF(PyObject_CallMethodNoArgs(stream.get(), flush));
    PyErr_Clear();
  }
}

// An answer, rather than a real exit, lets the host measure the process once more. It then kills
// it.
void hand_in(int exit_code) {
  if (!Channel::is_intact()) return;
  Session::current().channel->send_exit(static_cast<std::uint8_t>(exit_code),
                                        {.operations = guards::operations()});
  set_answered(true);
  for (;;) ::pause();
}

std::optional<int> pending_exit_code;

// exit() gets here after its handlers, and after the destructors of the script's libraries.
[[gnu::destructor]] void after_exit_handlers() {
  if (!pending_exit_code) return;
  std::fflush(nullptr);
  hand_in(*pending_exit_code);
}

// As CPython takes a SystemExit: a code that is no number is printed.
int obey_exit(const py::Ref& exception) {
  PyObject* found = PyObject_GetAttrString(exception.get(), "code");
  const py::Ref code = found == nullptr ? exception : py::Ref::own(found);
  PyErr_Clear();
  long status = 1;
  if (code.get() == Py_None) {
    status = 0;
  } else if (PyLong_Check(code.get())) {
    status = PyLong_AsLong(code.get());
  } else {
    PyFile_WriteObject(code.get(), PySys_GetObject("stderr"), Py_PRINT_RAW);
    PySys_WriteStderr("\n");
  }
  PyErr_Clear();
  return static_cast<int>(status & 0xff);
}

[[noreturn]] void end(int code) {
  if (code >= 0 && !setting->shutdown().would_be_noticed()) {
    std::fflush(nullptr);
    hand_in(code);
  }
  if (Py_FinalizeEx() < 0 && code >= 0) code = kFlushFailed;
  if (code < 0) {
    std::signal(-code, SIG_DFL);
    ::kill(::getpid(), -code);
    code = 128 - code;
  }
  pending_exit_code = code;
  std::exit(code);  // NOLINT(concurrency-mt-unsafe): as CPython does.
}

class Run {
 public:
  Run(Session& session, Program& program) : session_(session), program_(program) {}

  // Returns the exit code, or minus the signal to die of.
  int execute() {
    const py::Ref globals = setting->enter();
    int code = 0;
    try {
      if (!program_.compiled.code && !program_.compiled.refusal) program_.compile();
      if (program_.compiled.refusal) return refuse(describe_refusal(program_));
      has_started_ = true;
      py::Ref::own(PyEval_EvalCode(program_.compiled.code.get(), globals.get(), globals.get()));
      flush_standard_streams();
    } catch (const py::Error&) {
      const py::Ref exception = py::take_exception();
      flush_standard_streams();
      if (PyErr_GivenExceptionMatches(exception.get(), PyExc_SystemExit) != 0) {
        code = obey_exit(exception);
        if (code != 0) report(exception);
        return code;
      }
      report(exception);
      code = print_uncaught(exception);
    }
    remove_name(globals.get(), "__file__");
    remove_name(globals.get(), "__cached__");
    return code;
  }

 private:
  int refuse(wire::Failure failure) {
    PySys_FormatStderr("%s", failure.traceback.c_str());
    session_.channel->send_uncaught(std::move(failure));
    return 1;
  }

  void report(const py::Ref& exception) {
    if (!Channel::is_intact()) return;
    const auto describe = has_started_ ? describe_exception : describe_syntax_error;
    session_.channel->send_uncaught(describe(exception, program_.filename.get()));
  }

  static int print_uncaught(const py::Ref& exception) {
    auto* type = reinterpret_cast<PyObject*>(Py_TYPE(exception.get()));
    PyErr_Restore(Py_NewRef(type), Py_NewRef(exception.get()),
                  PyException_GetTraceback(exception.get()));
    PyErr_Print();
    return type == PyExc_KeyboardInterrupt ? -SIGINT : 1;
  }

  Session& session_;
  Program& program_;
  bool has_started_ = false;
};

}  // namespace

Reply compile_script(const Session& session, const wire::Script& script, std::string_view source) {
  delete std::exchange(kept, new Program(script, source));
  set_script_file(kept->filename, script.step);
  Reply reply;
  // A warning belongs on each run's stderr, so code that gives one is not kept.
  const py::Ref catcher = guest_function("step.script", "catch_warnings")();
  const py::Ref warnings = catcher.attribute("__enter__")();
  try {
    kept->compile();
    if (kept->compiled.refusal) reply.done.failure = describe_refusal(*kept);
  } catch (const py::Error&) {
    reply.done.failure = describe_syntax_error(py::take_exception(), kept->filename.get());
  }
  const py::Ref none = py::Ref::borrow(Py_None);
  catcher.attribute("__exit__")(none, none, none);
  if (PyList_GET_SIZE(warnings.get()) > 0) kept->compiled = {};
  set_up_script(session, script);
  return reply;
}

void run_script(Session& session, const wire::Script& script, std::string_view source) {
  if (kept == nullptr || kept->source != source || kept->name != script.name) {
    delete std::exchange(kept, new Program(script, source));
  }
  set_script_file(kept->filename, script.step);
  set_up_script(session, script);
  is_running = true;
  expect_exit(hand_in);
  let_output_close();
  Run run(session, *kept);
  end(run.execute());
}

void leave_script_setting() {
  if (setting != nullptr) std::unique_ptr<ScriptSetting>(std::exchange(setting, nullptr))->undo();
}

void warm_up_scripts(const Session& session) {
  guest_function("step.script", "warm_up")();
  set_up_script(session, {.folder = "/", .name = "main.py"});
  flush_standard_streams();
  setting->shutdown().would_be_noticed();
  leave_script_setting();
}

PyObject* is_script(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(is_running ? 1 : 0);
}

}  // namespace stepbox::worker
