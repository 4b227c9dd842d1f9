#include "worker/guards/dynamic_code.h"

#include "worker/check/check.h"
#include "worker/guards/own_code.h"
#include "worker/guards/state.h"

namespace stepbox::worker::guards {
namespace {

using Positional = PyObject*(PyObject*, PyObject* const*, Py_ssize_t);
using WithKeywords = PyObject*(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

// What `compile` gave in an earlier step may lack the ticks that this step needs.
py::Ref compile_again(PyObject* code) {
  const Origin* origin = origin_of(code);
  if (origin == nullptr || origin->index != 0 || origin->has_ticks || !is_counting()) return {};
  const syntax::Quiet quiet;
  return compile_dynamic(*origin->source);
}

// A plain str or bytes, which cannot change later. Empty if `source` is no text.
py::Ref source_text(PyObject* source) {
  if (PyUnicode_Check(source)) return py::Ref::own(PyUnicode_FromObject(source));
  return PyObject_CheckBuffer(source) != 0 ? py::Ref::own(PyBytes_FromObject(source)) : py::Ref();
}

// `eval` skips it.
py::Ref without_indent(const py::Ref& text) {
  const bool is_bytes = PyBytes_Check(text.get());
  if (!is_bytes && PyUnicode_GET_LENGTH(text.get()) > 0 &&
      PyUnicode_READ_CHAR(text.get(), 0) > ' ') {
    return text;
  }
  return py::Ref::own(PyObject_CallMethod(text.get(), "lstrip", is_bytes ? "y" : "s", " \t"));
}

// `exec` or `eval`. They gained keywords in different versions.
template <int Start>
struct Runner {
  static inline Positional* plain_positional = nullptr;
  static inline WithKeywords* plain_with_keywords = nullptr;

  static void wrap(const py::Ref& builtin) {
    plain_positional = wrap_builtin(builtin, METH_FASTCALL, positional);
    plain_with_keywords = wrap_builtin(builtin, METH_FASTCALL | METH_KEYWORDS, with_keywords);
  }

  // Empty if `given` is to run as it is.
  static py::Ref guarded(PyObject* given) {
    if (PyCode_Check(given)) return compile_again(given);
    py::Ref text = source_text(given);
    if (!text) return {};
    if (Start == Py_eval_input) text = without_indent(text);
    PyCompilerFlags inherited{0, PY_MINOR_VERSION};
    PyEval_MergeCompilerFlags(&inherited);
    return compile_dynamic({text, py::text("<string>"), Start, inherited.cf_flags});
  }

  static PyObject* positional(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
    return with_keywords(module, arguments, count, nullptr);
  }

  static PyObject* with_keywords(PyObject* module, PyObject* const* arguments, Py_ssize_t count,
                                 PyObject* keywords) {
    const auto run = [&](PyObject* const* given) {
      return py::Ref::own(plain_positional != nullptr
                              ? plain_positional(module, given, count)
                              : plain_with_keywords(module, given, count, keywords));
    };
    return py::entry_point([&] {
      const py::Ref code = count > 0 && called_by_own_code() ? guarded(arguments[0]) : py::Ref();
      if (!code) return run(arguments);
      std::vector<PyObject*> changed(
          arguments, arguments + count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0));
      changed[0] = code.get();
      return run(changed.data());
    });
  }
};

WithKeywords* plain_compile = nullptr;

PyObject* compile(PyObject* module, PyObject* const* arguments, Py_ssize_t count,
                  PyObject* keywords) {
  return py::entry_point([&] {
    // This checks the arguments and gives the warnings.
    py::Ref plain = py::Ref::own(plain_compile(module, arguments, count, keywords));
    if (!PyCode_Check(plain.get()) || !called_by_own_code()) return plain;
    const auto given = [&](Py_ssize_t position, const char* name) {
      return py::Ref::borrow(argument(arguments, count, keywords, position, name));
    };
    const std::string mode = py::utf8(given(2, "mode").get());
    const py::Ref optimize = given(5, "optimize");
    const int flags = reinterpret_cast<PyCodeObject*>(plain.get())->co_flags;
    syntax::Source source{
        given(0, "source"), plain.attribute("co_filename"),
        mode == "exec"   ? Py_file_input
        : mode == "eval" ? Py_eval_input
                         : Py_single_input,
        (flags & PyCF_MASK) | ((flags & CO_COROUTINE) != 0 ? PyCF_ALLOW_TOP_LEVEL_AWAIT : 0),
        optimize ? static_cast<int>(PyLong_AsLong(optimize.get())) : -1};
    // The caller may go on to change its tree or buffer.
    source.text = syntax::is_node(source.text.get()) ? syntax::copy_of(source.text)
                                                     : source_text(source.text.get());
    if (!needs_hooks(source)) {
      adopt_plain(plain, source);
      return plain;
    }
    const syntax::Quiet quiet;
    return compile_dynamic(source);
  });
}

}  // namespace

py::Ref compile_dynamic(const syntax::Source& source) {
  if (!needs_hooks(source)) return compile_plain(source);
  syntax::Tree tree(source);
  check::Findings findings;
  check::check_syntax_rules(tree, terms().rules, findings);
  if (!findings.empty()) refuse(policy_error(), "policy", findings.front().message);
  return compile_guarded(tree, is_counting());
}

void install_dynamic_code() {
  const py::Ref builtins = py::import("builtins");
  Runner<Py_file_input>::wrap(builtins.attribute("exec"));
  Runner<Py_eval_input>::wrap(builtins.attribute("eval"));
  plain_compile =
      wrap_builtin(builtins.attribute("compile"), METH_FASTCALL | METH_KEYWORDS, compile);
}

}  // namespace stepbox::worker::guards
