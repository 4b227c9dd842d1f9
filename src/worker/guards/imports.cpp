#include "worker/guards/imports.h"

#include "worker/check/rules.h"
#include "worker/cpython/guest.h"
#include "worker/guards/own_code.h"
#include "worker/guards/state.h"

namespace stepbox::worker::guards {
namespace {

using check::ImportRight;

ImportRight require_right(const std::string& module) {
  if (module.empty()) return ImportRight::kWhole;  // Python has its own error for that.
  const ImportRight right = check::import_right(terms().rules, module);
  if (right != ImportRight::kNone) return right;
  refuse(PyExc_ImportError, "policy", check::import_message(terms().rules, module));
}

std::string absolute(const std::string& name, std::string package, std::size_t level) {
  if (level == 0) return name;
  for (; level > 1 && !package.empty(); --level) {
    const std::size_t dot = package.rfind('.');
    package.resize(dot == std::string::npos ? 0 : dot);
  }
  return package.empty() || name.empty() ? package : package + "." + name;
}

// C code imports through `__import__` too, with the code's frame on top, as time.strptime does.
// PyImport_Import's arguments are unlike a statement's, and its call is unlike the interpreter's.
bool is_import_from_c(PyObject* const* arguments, std::size_t flagged_count) {
  return flagged_count == 5 && arguments[1] == arguments[2] && PyList_CheckExact(arguments[3]) &&
         PyList_GET_SIZE(arguments[3]) == 0;
}

// Only the import shows whether `from a import b` names a submodule.
void check_submodules(const std::string& package, PyObject* names) {
  if (names == nullptr || (!PyTuple_Check(names) && !PyList_Check(names))) return;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(names); ++i) {
    const std::string module = package + "." + text_of(PySequence_Fast_GET_ITEM(names, i));
    if (PyDict_GetItemString(PyImport_GetModuleDict(), module.c_str()) != nullptr)
      require_right(module);
  }
}

PyObject* dunder_import(PyObject* wrapper, PyObject* const* arguments, std::size_t flagged_count,
                        PyObject* keywords) {
  PyObject* plain = PyCFunction_GET_SELF(wrapper);
  const auto run = [&] { return PyObject_Vectorcall(plain, arguments, flagged_count, keywords); };
  if (is_import_from_c(arguments, flagged_count)) return run();
  return py::entry_point([&] {
    if (!called_by_own_code()) return py::Ref::own(run());
    const auto given = [&](Py_ssize_t position, const char* name) {
      return argument(arguments, PyVectorcall_NARGS(flagged_count), keywords, position, name);
    };
    PyObject* globals = given(1, "globals");
    PyObject* level = given(4, "level");
    const std::string module =
        absolute(text_of(given(0, "name")),
                 globals != nullptr && PyDict_Check(globals)
                     ? text_of(PyDict_GetItemString(globals, "__package__"))
                     : "",
                 level != nullptr && PyLong_Check(level) ? PyNumber_AsSsize_t(level, nullptr) : 0);
    const ImportRight right = require_right(module);
    py::Ref imported = py::Ref::own(run());
    if (right == ImportRight::kAsParent) check_submodules(module, given(3, "fromlist"));
    return imported;
  });
}

PyObject* import_module(PyObject* wrapper, PyObject* const* arguments, std::size_t flagged_count,
                        PyObject* keywords) {
  return py::entry_point([&] {
    if (called_by_own_code()) {
      const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
      const std::string name = text_of(argument(arguments, count, keywords, 0, "name"));
      const std::size_t level = std::min(name.find_first_not_of('.'), name.size());
      require_right(absolute(name.substr(level),
                             text_of(argument(arguments, count, keywords, 1, "package")), level));
    }
    return py::Ref::own(
        PyObject_Vectorcall(PyCFunction_GET_SELF(wrapper), arguments, flagged_count, keywords));
  });
}

// The wrapper is a built-in function whose `self` is the plain one, so it adds no frame. With
// METH_VARARGS the interpreter never calls past `vectorcall`.
template <vectorcallfunc Call>
void replace(const py::Ref& module, const char* name) {
  static const auto call_with_tuple =
      +[](PyObject* plain, PyObject* arguments, PyObject* keywords) {
        return PyObject_Call(plain, arguments, keywords);
      };
  static PyMethodDef definition{
      name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_with_tuple)),
      METH_VARARGS | METH_KEYWORDS};
  const py::Ref wrapper = py::Ref::own(PyCFunction_NewEx(&definition, module.attribute(name).get(),
                                                         module.attribute("__name__").get()));
  reinterpret_cast<PyCFunctionObject*>(wrapper.get())->vectorcall = Call;
  py::check(PyObject_SetAttrString(module.get(), name, wrapper.get()));
}

}  // namespace

void guard_imports() {
  if (!terms().rules.imports) return;
  const py::Ref importlib = py::import("importlib");
  replace<import_module>(importlib, "import_module");
  replace<dunder_import>(py::import("builtins"), "__import__");
  replace<dunder_import>(importlib, "__import__");
}

}  // namespace stepbox::worker::guards
