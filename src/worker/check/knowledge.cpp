#include "worker/check/knowledge.h"

#include <algorithm>
#include <array>

#include "worker/cpython/guest.h"

namespace stepbox::worker::check {
namespace {

constexpr int kMaxDepth = 200;

// Modules that every installation has.
constexpr std::array<std::string_view, 10> kSureModules = {
    "collections", "functools", "itertools", "json", "math",
    "operator",    "os",        "random",    "re",   "time"};

std::string imported_name(const Node& alias) {
  const std::string name = alias.text("name");
  if (alias.parent->is("ImportFrom")) return alias.parent->text("module") + "." + name;
  return alias.text("asname").empty() ? name.substr(0, name.find('.')) : name;
}

// Looks only at objects whose attributes run no code.
std::string name_of(PyObject* object) {
  if (PyModule_Check(object))
    return text_of(PyDict_GetItemString(PyModule_GetDict(object), "__name__"));
  if (!PyCFunction_Check(object) && !PyFunction_Check(object)) return "";
  const py::Ref function = py::Ref::borrow(object);
  std::string module = text_of(function.attribute("__module__").get());
  if (module == "math.integer") module = "math";  // Where Python 3.15 defines math.factorial.
  return module + "." + text_of(function.attribute("__qualname__").get());
}

// Whether an earlier step has put something else in the place of "pow" or "math.factorial".
bool is_replaced(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  const std::string owner = dot == std::string::npos ? "builtins" : name.substr(0, dot);
  const std::string member = name.substr(dot + 1);
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), owner.c_str());
  if (module == nullptr) return false;
  PyObject* function = PyModule_Check(module)
                           ? PyDict_GetItemString(PyModule_GetDict(module), member.c_str())
                           : nullptr;
  return function == nullptr || !PyCFunction_Check(function) ||
         member != reinterpret_cast<PyCFunctionObject*>(function)->m_ml->ml_name;
}

// Whether a statement of the module itself made the binding, on a line before `use`.
bool precedes(const syntax::Binding& binding, const Node& use) {
  const Node* statement =
      binding.node->is_any({"Name", "alias"}) ? binding.node->parent : binding.node;
  return statement->parent->is("Module") && !use.is_within(*statement) &&
         statement->line() < use.line();
}

std::optional<IntOperation> operation_named(std::string_view name) {
  if (name == "Pow" || name == "pow" || name == "operator.pow") return IntOperation::kPower;
  if (name == "LShift" || name == "operator.lshift") return IntOperation::kShift;
  if (name == "Mult" || name == "operator.mul") return IntOperation::kProduct;
  if (name == "math.factorial") return IntOperation::kFactorial;
  if (name == "math.perm") return IntOperation::kPerm;
  if (name == "math.comb") return IntOperation::kComb;
  return std::nullopt;
}

PyObject* apply(std::string_view op, PyObject* left, PyObject* right) {
  if (op == "Add") return PyNumber_Add(left, right);
  if (op == "Sub") return PyNumber_Subtract(left, right);
  if (op == "Mult") return PyNumber_Multiply(left, right);
  if (op == "Pow") return PyNumber_Power(left, right, Py_None);
  if (op == "LShift") return PyNumber_Lshift(left, right);
  if (op == "FloorDiv") return PyNumber_FloorDivide(left, right);
  return op == "Mod" ? PyNumber_Remainder(left, right) : nullptr;
}

}  // namespace

PyObject* Knowledge::global(const std::string& name) const {
  return globals_ == nullptr ? nullptr : PyDict_GetItemString(globals_, name.c_str());
}

std::string Knowledge::qualified_name(const Node& name) const {
  const std::string id = name.text("id");
  if (!scopes_.visible("*", name).empty()) return "";
  const auto bindings = scopes_.visible(id, name);
  if (bindings.empty()) {
    if (PyObject* object = global(id)) return name_of(object);
    return PyDict_GetItemString(PyEval_GetBuiltins(), id.c_str()) != nullptr ? id : "";
  }
  std::string meaning;
  for (const syntax::Binding& binding : bindings) {
    if (!binding.node->is("alias")) return "";
    const std::string imported = imported_name(*binding.node);
    if (!meaning.empty() && meaning != imported) return "";
    meaning = imported;
  }
  return meaning;
}

std::string Knowledge::qualified(const Node& node) const {
  std::string path;
  const Node* base = &node;
  for (int depth = 0; base->is("Attribute") && depth < 8; ++depth, base = base->child("value")) {
    path.insert(0, "." + base->text("attr"));
  }
  const std::string start = base->is("Name") ? qualified_name(*base) : "";
  if (start.empty()) return "";
  path.insert(0, start);
  return path.starts_with("builtins.") ? path.substr(path.find('.') + 1) : path;
}

py::Ref Knowledge::constant(const Node& node, int depth) {
  if (depth > kMaxDepth) return {};
  if (const auto known = constants_.find(&node); known != constants_.end()) return known->second;
  py::Ref value = evaluate(node, depth + 1);
  return constants_[&node] = std::move(value);
}

py::Ref Knowledge::integer(const Node& node, int depth) {
  py::Ref value = constant(node, depth);
  return value && PyLong_Check(value.get()) ? value : py::Ref();
}

py::Ref Knowledge::evaluate(const Node& node, int depth) {
  if (node.is("Constant")) return node.get("value");
  if (node.is("Name")) {
    const auto bindings = scopes_.visible(node.text("id"), node);
    if (bindings.size() != 1 || !precedes(bindings[0], node)) return {};
    const Node& statement = *bindings[0].node->parent;
    return statement.is("Assign") ? constant(*statement.child("value"), depth) : py::Ref();
  }
  if (node.is("UnaryOp") && node.type_of("op") == "USub") {
    const py::Ref operand = integer(*node.child("operand"), depth);
    return operand ? py::Ref::own(PyNumber_Negative(operand.get())) : py::Ref();
  }
  if (!node.is("BinOp")) return {};
  const py::Ref left = integer(*node.child("left"), depth);
  const py::Ref right = integer(*node.child("right"), depth);
  if (!left || !right) return {};
  const auto call = int_call(node, depth);
  const double cost = call ? call->bits() : static_cast<double>(_PyLong_NumBits(left.get()));
  if (cost > bits_left_) return {};
  bits_left_ -= cost;
  PyObject* result = apply(node.type_of("op"), left.get(), right.get());
  if (result != nullptr) return py::Ref::own(result);
  PyErr_Clear();
  return {};
}

std::optional<IntCall> Knowledge::int_call(const Node& node, int depth) {
  std::optional<IntOperation> operation;
  std::vector<const Node*> operands;
  if (node.is("BinOp")) {
    operation = operation_named(node.type_of("op"));
    operands = node.children;
  } else if (node.is("Call") && node.child("keywords") == nullptr) {
    const std::string callee = qualified(*node.child("func"));
    operation = operation_named(callee);
    if (operation && is_replaced(callee)) return {};
    operands = node.all("args");
  }
  if (!operation || operands.size() != (operation == IntOperation::kFactorial ? 1U : 2U)) return {};
  IntCall call{*operation, integer(*operands.front(), depth), integer(*operands.back(), depth)};
  return call.left && call.right ? std::optional(std::move(call)) : std::nullopt;
}

bool Knowledge::is_defined(const Node& name) const {
  const std::string id = name.text("id");
  return global(id) != nullptr ||
         PyDict_GetItemString(PyEval_GetBuiltins(), id.c_str()) != nullptr ||
         std::ranges::any_of(scopes_.visible(id, name),
                             [&](const auto& binding) { return precedes(binding, name); });
}

bool Knowledge::is_harmless_call(const Node& call) {
  return qualified(*call.child("func")) == "print" && !is_replaced("print") &&
         call.child("keywords") == nullptr &&
         std::ranges::all_of(call.all("args"), [&](const Node* argument) {
           const py::Ref value = constant(*argument);  // str() refuses a very long int.
           return value && (!PyLong_Check(value.get()) || _PyLong_NumBits(value.get()) < 2000);
         });
}

bool Knowledge::is_harmless(const Node& node) {
  if (const auto known = harmless_.find(&node); known != harmless_.end()) return known->second;
  const auto parts_are_harmless = [&] {
    return std::ranges::all_of(node.children, [&](const Node* part) {
      if (part->field == "body") return true;
      if (part->field == "targets") return part->is("Name");
      if (part->field == "keys") return part->is("Constant");
      return part->field != "decorator_list" && is_harmless(*part);
    });
  };
  bool harmless = false;
  if (node.is("Name")) {
    harmless = is_defined(node);
  } else if (node.is("Attribute")) {
    harmless = operation_named(qualified(node)) && is_harmless(*node.child("value"));
  } else if (node.is("Call")) {
    harmless = is_harmless_call(node);
  } else if (node.is("alias")) {
    const std::string name = node.text("name");
    harmless = node.parent->is("Import") ? std::ranges::count(kSureModules, name) > 0
                                         : operation_named(imported_name(node)).has_value();
  } else if (node.is("Dict")) {  // `**mapping` has no key.
    harmless = node.all("keys").size() * 2 == node.children.size() && parts_are_harmless();
  } else if (node.is_any({"Pass", "Expr", "Assign", "Import", "ImportFrom", "FunctionDef",
                          "arguments", "arg", "List", "Tuple"})) {
    harmless = parts_are_harmless();
  } else {
    harmless = static_cast<bool>(constant(node));
  }
  return harmless_[&node] = harmless;
}

bool Knowledge::is_reached(const Node& node) {
  for (const Node* inner = &node; inner->parent != nullptr; inner = inner->parent) {
    const Node& outer = *inner->parent;
    const bool always =
        outer.is_any({"Module", "Expr", "BinOp", "UnaryOp", "Call", "keyword", "List", "Tuple",
                      "JoinedStr", "FormattedValue", "Attribute"}) ||
        (outer.is_any({"Assign", "AnnAssign"}) && inner->field == "value") ||
        (outer.is("Compare") && inner->field == "left");
    if (!always) return false;
    if (outer.is_any({"Assign", "AnnAssign"})) continue;  // The value is evaluated first.
    for (const Node* earlier : outer.children) {
      if (earlier == inner) break;
      if (!is_harmless(*earlier)) return false;
    }
  }
  return true;
}

}  // namespace stepbox::worker::check
