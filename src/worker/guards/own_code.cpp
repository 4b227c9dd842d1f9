#include "worker/guards/own_code.h"

#include "sys/scope_exit.h"
#include "worker/check/rules.h"
#include "worker/cpython/versions.h"
#include "worker/guards/callables.h"
#include "worker/guards/counters.h"
#include "worker/guards/state.h"
#include "worker/syntax/words.h"

namespace stepbox::worker::guards {
namespace {

bool any_functions = false;
int compilations = 0;

auto mark_compiling() {
  ++compilations;
  return sys::ScopeExit([] { --compilations; });
}

// Each code object owns its Origin, in the slot that CPython keeps for tools.
Py_ssize_t origin_slot() {
  static const Py_ssize_t slot = PyUnstable_Eval_RequestCodeExtraIndex(
      [](void* origin) { delete static_cast<Origin*>(origin); });
  return slot;
}

// Makes `code` and the code within it the code's own.
void adopt(const py::Ref& code, const syntax::Source& source, bool has_ticks) {
  const auto shared = std::make_shared<const syntax::Source>(source);
  const std::vector<py::Ref> all = code_objects(code);
  any_functions |= all.size() > 1;
  for (std::size_t index = 0; index < all.size(); ++index) {
    auto origin = std::make_unique<Origin>(shared, index, has_ticks);
    py::check(PyUnstable_Code_SetExtra(all[index].get(), origin_slot(), origin.get()));
    std::ignore = origin.release();
  }
}

}  // namespace

bool needs_hooks(const syntax::Source& source) {
  if (check::restricts_operations(terms().rules)) return true;
  if (!is_counting()) return false;
  if (!PyUnicode_Check(source.text.get())) return true;
  return syntax::has_word(source.utf8(), {"for", "while", "def", "lambda"});
}

py::Ref compile_plain(const syntax::Source& source) {
  const auto compiling = mark_compiling();
  py::Ref code = source.compile();
  adopt_plain(code, source);
  return code;
}

void adopt_plain(const py::Ref& code, const syntax::Source& source) {
  adopt(code, source, is_counting());
}

py::Ref compile_guarded(syntax::Tree& tree, bool ticks) {
  add_call_checks(tree);
  if (ticks) add_ticks(tree);
  const auto compiling = mark_compiling();
  py::Ref code = tree.compile();
  adopt(code, tree.source(), ticks);
  return code;
}

std::vector<py::Ref> code_objects(const py::Ref& code) {
  std::vector<py::Ref> all{code};
  for (std::size_t i = 0; i < all.size(); ++i) {
    PyObject* constants = reinterpret_cast<PyCodeObject*>(all[i].get())->co_consts;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(constants); ++at) {
      PyObject* constant = PyTuple_GET_ITEM(constants, at);
      if (PyCode_Check(constant)) all.push_back(py::Ref::borrow(constant));
    }
  }
  return all;
}

const Origin* origin_of(PyObject* code) {
  void* origin = nullptr;
  PyUnstable_Code_GetExtra(code, origin_slot(), &origin);
  return static_cast<const Origin*>(origin);
}

bool has_adopted_functions() { return any_functions; }

bool is_compiling() { return compilations > 0; }

bool called_by_own_code() {
  PyFrameObject* frame = terms().in_step ? PyEval_GetFrame() : nullptr;
  return frame != nullptr &&
         origin_of(py::Ref::own(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame))).get()) !=
             nullptr;
}

}  // namespace stepbox::worker::guards
