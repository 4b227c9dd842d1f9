#include "worker/syntax/tree.h"

#include <algorithm>

#include "sys/scope_exit.h"
#include "worker/cpython/guest.h"
#include "worker/cpython/versions.h"

namespace stepbox::worker::syntax {
namespace {

PyObject* builtin_compile = nullptr;
PyObject* ast_module = nullptr;
PyTypeObject* node_base = nullptr;

// CPython's compiler accepts three times the depth that its conversion from `ast` objects does.
// Without more room, a long chain of `+` or `elif` would compile from text but not from a tree.
constexpr int kExtraDepth = 3000;

py::Ref compile_object(const py::Ref& object, const Source& source, int more_flags) {
  const char* mode = source.start == Py_file_input   ? "exec"
                     : source.start == Py_eval_input ? "eval"
                                                     : "single";
  return py::Ref::own(PyObject_CallFunction(builtin_compile, "OOsiii", object.get(),
                                            source.filename.get(), mode, source.flags | more_flags,
                                            1, source.optimize));
}

}  // namespace

void install() {
  const py::Ref builtins = py::import("builtins");
  // A copy, since the guards may wrap the original.
  static PyMethodDef definition =
      *reinterpret_cast<PyCFunctionObject*>(builtins.attribute("compile").get())->m_ml;
  builtin_compile = py::Ref::own(PyCFunction_New(&definition, builtins.get())).release();
  const py::Ref module = py::import("_ast");
  ast_module = Py_NewRef(module.get());
  node_base = reinterpret_cast<PyTypeObject*>(module.attribute("AST").release());
}

bool is_node(PyObject* object) { return PyObject_TypeCheck(object, node_base) != 0; }

py::Ref copy_of(const py::Ref& node) {
  if (PyList_Check(node.get())) {
    py::Ref items = list_of({});
    for_each_item(node, [&](PyObject* item) {
      py::check(PyList_Append(items.get(), copy_of(py::Ref::borrow(item)).get()));
    });
    return items;
  }
  if (!is_node(node.get())) return node;
  py::Ref copy = py::Ref::own(PyType_GenericNew(Py_TYPE(node.get()), nullptr, nullptr));
  for (const char* names : {"_fields", "_attributes"}) {
    for_each_item(node.attribute(names), [&](PyObject* name) {
      if (PyObject_HasAttr(node.get(), name) == 0) return;
      const py::Ref part = copy_of(py::Ref::own(PyObject_GetAttr(node.get(), name)));
      py::check(PyObject_SetAttr(copy.get(), name, part.get()));
    });
  }
  return copy;
}

void set_field(const py::Ref& node, const char* name, const py::Ref& value) {
  py::check(PyObject_SetAttrString(node.get(), name, value.get()));
}

void insert_beside(const Node& statement, Py_ssize_t offset, const py::Ref& addition) {
  const py::Ref block = statement.parent->get(std::string(statement.field).c_str());
  const Py_ssize_t position = py::check(PySequence_Index(block.get(), statement.object.get()));
  py::check(PyList_Insert(block.get(), position + offset, addition.get()));
}

py::Ref list_of(std::initializer_list<py::Ref> items) {
  py::Ref list = py::Ref::own(PyList_New(0));
  for (const py::Ref& item : items) py::check(PyList_Append(list.get(), item.get()));
  return list;
}

bool Node::is_any(std::initializer_list<std::string_view> names) const {
  return std::ranges::find(names, type) != names.end();
}

bool Node::is_within(const Node& ancestor) const {
  const Node* node = this;
  while (node != nullptr && node != &ancestor) node = node->parent;
  return node != nullptr;
}

const Node* Node::child(std::string_view name) const {
  const auto found = std::ranges::find(children, name, &Node::field);
  return found == children.end() ? nullptr : *found;
}

std::vector<const Node*> Node::all(std::string_view name) const {
  std::vector<const Node*> found;
  for (const Node* node : children) {
    if (node->field == name) found.push_back(node);
  }
  return found;
}

std::string Node::text(const char* name) const { return text_of(get(name).get()); }

std::string_view Node::type_of(const char* name) const { return Py_TYPE(get(name).get())->tp_name; }

std::uint32_t Node::line() const {
  for (const Node* node = this; node != nullptr; node = node->parent) {
    if (PyObject_HasAttrString(node->object.get(), "lineno") != 0) {
      return static_cast<std::uint32_t>(PyLong_AsLong(node->get("lineno").get()));
    }
  }
  return 1;
}

std::string_view Source::utf8() const {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.get(), &size);
  if (bytes == nullptr) throw py::Error();
  return {bytes, static_cast<std::size_t>(size)};
}

py::Ref Source::compile() const {
  if (PyUnicode_Check(text.get())) {
    const std::string_view bytes = utf8();
    if (bytes.find('\0') == std::string_view::npos) {
      PyCompilerFlags all{flags | PyCF_SOURCE_IS_UTF8 | PyCF_IGNORE_COOKIE, PY_MINOR_VERSION};
      const char* terminated = PyUnicode_AsUTF8(text.get());
      return py::Ref::own(
          Py_CompileStringObject(terminated, filename.get(), start, &all, optimize));
    }
  }
  return compile_object(text, *this, 0);
}

Tree::Tree(Source source) : source_(std::move(source)), embedded_(py::Ref::own(PyDict_New())) {
  // Where building `ast` objects would overflow the stack, the compiler checks the depth first.
  if (!cpython::kAstChecksDepth && PySequence_Check(source_.text.get()) != 0 &&
      PyObject_Length(source_.text.get()) > 10'000) {
    const Quiet quiet;
    source_.compile();
  }
  index(is_node(source_.text.get()) ? copy_of(source_.text)
                                    : compile_object(source_.text, source_, PyCF_ONLY_AST));
}

void Tree::index(const py::Ref& root) {
  std::vector<std::pair<Node, Node*>> pending;
  pending.emplace_back(Node{.object = root}, nullptr);
  while (!pending.empty()) {
    Node& node = nodes_.emplace_back(std::move(pending.back().first));
    if (Node* parent = pending.back().second) parent->children.push_back(&node);
    pending.pop_back();
    node.type = Py_TYPE(node.object.get())->tp_name;

    const auto siblings = static_cast<std::ptrdiff_t>(pending.size());
    const auto add = [&](PyObject* value, PyObject* key) {
      if (!is_node(value)) return;
      const std::string_view field = PyUnicode_AsUTF8(key);
      if (field == "ctx" || field == "op" || field == "ops") return;
      const bool annotation = node.in_annotation || field == "annotation" || field == "returns" ||
                              field == "type_params" || node.is("TypeAlias");
      pending.emplace_back(Node{py::Ref::borrow(value), {}, field, &node, {}, annotation}, &node);
    };
    const py::Ref fields = py::Ref::own(PyObject_GenericGetDict(node.object.get(), nullptr));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(fields.get(), &at, &key, &value) != 0;) {
      if (!PyList_Check(value)) {
        add(value, key);
        continue;
      }
      for (Py_ssize_t i = 0; i < PyList_GET_SIZE(value); ++i) add(PyList_GET_ITEM(value, i), key);
    }
    std::reverse(pending.begin() + siblings, pending.end());
  }
}

py::Ref Tree::make(const char* type) const { return py::Ref::borrow(ast_module).attribute(type)(); }

py::Ref Tree::make(const char* type, const Node& at, std::initializer_list<py::Ref> fields) const {
  const py::Ref arguments = py::Ref::own(PyList_AsTuple(list_of(fields).get()));
  py::Ref node = py::Ref::own(
      PyObject_CallObject(py::Ref::borrow(ast_module).attribute(type).get(), arguments.get()));
  for (const char* name : {"lineno", "col_offset", "end_lineno", "end_col_offset"}) {
    set_field(node, name, at.get(name));
  }
  return node;
}

py::Ref Tree::embed(const py::Ref& object, const Node& at) {
  // A tree may hold only literals, so the object takes this one's place after compiling.
  const py::Ref placeholder = py::Ref::own(PyBytes_FromFormat("\xff<stepbox %p>", object.get()));
  py::check(PyDict_SetItem(embedded_.get(), placeholder.get(), object.get()));
  return make("Constant", at, {placeholder});
}

py::Ref Tree::with_embedded(const py::Ref& code) const {
  const py::Ref constants = py::Ref::own(PySequence_List(code.attribute("co_consts").get()));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(constants.get()); ++i) {
    const py::Ref constant = py::Ref::borrow(PyList_GET_ITEM(constants.get(), i));
    py::Ref replacement;
    if (PyCode_Check(constant.get())) {
      replacement = with_embedded(constant);
    } else if (PyBytes_CheckExact(constant.get())) {
      replacement = py::Ref::borrow(PyDict_GetItem(embedded_.get(), constant.get()));
    }
    if (replacement) py::check(PyList_SetItem(constants.get(), i, replacement.release()));
  }
  const py::Ref change =
      py::Ref::own(Py_BuildValue("{sN}", "co_consts", PyList_AsTuple(constants.get())));
  return py::Ref::own(
      PyObject_VectorcallDict(code.attribute("replace").get(), nullptr, 0, change.get()));
}

py::Ref Tree::compile() const {
  cpython::add_recursion_room(kExtraDepth);
  const sys::ScopeExit take_back([] { cpython::add_recursion_room(-kExtraDepth); });
  const py::Ref code = compile_object(root().object, source_, 0);
  return PyDict_GET_SIZE(embedded_.get()) == 0 ? code : with_embedded(code);
}

Quiet::Quiet() {
  const py::Ref warnings = py::import("warnings");
  catcher_ = warnings.attribute("catch_warnings")();
  catcher_.attribute("__enter__")();
  warnings.attribute("simplefilter")(py::text("ignore"));
}

Quiet::~Quiet() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  Py_XDECREF(PyObject_CallMethod(catcher_.get(), "__exit__", "OOO", Py_None, Py_None, Py_None));
  PyErr_Restore(type, value, traceback);
}

}  // namespace stepbox::worker::syntax
