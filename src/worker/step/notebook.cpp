#include "worker/step/notebook.h"

#include "worker/cpython/guest.h"

namespace stepbox::worker {

CompiledStep compile_cell(Session& session, py::Ref& source, const py::Ref& filename) {
  if (!session.is_notebook) {
    session.enable_notebook();
    session.is_notebook = true;
  }
  const auto compile = [&] {
    return compile_step(source.get(), filename.get(), session.globals.get(), session.dialect);
  };
  try {
    return compile();
  } catch (const py::Error&) {
    if (PyErr_ExceptionMatches(PyExc_SyntaxError) == 0) throw;
    PyErr_Clear();
  }
  const py::Ref texts = guest_function("notebook.rewriting", "rewrite")(source, filename);
  session.add_source(filename, py::Ref::own(PySequence_GetItem(texts.get(), 0)));
  source = py::Ref::own(PySequence_GetItem(texts.get(), 1));
  return compile();
}

bool hides_value(const py::Ref& source, const py::Ref& value) {
  if (!value || value.get() == Py_None) return false;
  const auto has = [&](const char* part) {
    return py::check(PyUnicode_Contains(source.get(), py::text(part).get())) != 0;
  };
  return (has(";") &&
          guest_function("notebook.rewriting", "ends_with_semicolon")(source).get() == Py_True) ||
         (has("__magic__") &&
          guest_function("notebook.magics", "captures")(value).get() == Py_True);
}

}  // namespace stepbox::worker
