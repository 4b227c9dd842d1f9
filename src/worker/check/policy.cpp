#include <algorithm>
#include <map>

#include "worker/check/check.h"
#include "worker/check/rules.h"
#include "worker/cpython/guest.h"

namespace stepbox::worker::check {
namespace {

// By the name of the class in `ast`. python/stepbox/_model/rule_names.py lists the same words.
const std::map<std::string_view, Operation>& vocabulary() {
  // clang-format off
  static const std::map<std::string_view, Operation> table = {
      {"Add", {"+"}}, {"Sub", {"-"}}, {"Mult", {"*"}}, {"MatMult", {"@"}}, {"Div", {"/"}},
      {"FloorDiv", {"//"}}, {"Mod", {"%"}}, {"Pow", {"**"}}, {"LShift", {"<<"}}, {"RShift", {">>"}},
      {"BitOr", {"|"}}, {"BitXor", {"^"}}, {"BitAnd", {"&"}}, {"Invert", {"~"}}, {"UAdd", {"+"}},
      {"USub", {"-"}}, {"Not", {"not"}}, {"And", {"and"}}, {"Or", {"or"}}, {"NamedExpr", {":="}},
      {"Eq", {"=="}}, {"NotEq", {"!="}}, {"Lt", {"<"}}, {"LtE", {"<="}}, {"Gt", {">"}},
      {"GtE", {">="}}, {"Is", {"is"}}, {"IsNot", {"is not", "is"}}, {"In", {"in"}},
      {"NotIn", {"not in", "in"}},
      {"If", {"if"}}, {"IfExp", {"if"}}, {"While", {"while"}}, {"For", {"for"}},
      {"AsyncFor", {"for"}}, {"comprehension", {"for"}}, {"FunctionDef", {"def"}},
      {"AsyncFunctionDef", {"def"}}, {"Lambda", {"lambda"}}, {"ClassDef", {"class"}},
      {"Try", {"try"}}, {"TryStar", {"try"}}, {"With", {"with"}}, {"AsyncWith", {"with"}},
      {"Import", {"import"}}, {"ImportFrom", {"from", "import"}}, {"Delete", {"del"}},
      {"Global", {"global"}}, {"Nonlocal", {"nonlocal"}}, {"Raise", {"raise"}},
      {"Assert", {"assert"}}, {"Match", {"match"}}, {"Yield", {"yield"}}, {"YieldFrom", {"yield"}},
      {"Await", {"await"}},
      {"Assign", {"=", "", false}}, {"AnnAssign", {"=", "", false}}, {"Pass", {"pass", "", false}},
      {"Return", {"return", "", false}}, {"Break", {"break", "", false}},
      {"Continue", {"continue", "", false}}};
  // clang-format on
  return table;
}

void check_operation(const wire::Rules& rules, const Operation& operation, const Node& node,
                     Findings& findings) {
  if (auto breach = find_breach(rules, operation)) {
    const Node& place = node.is("comprehension") ? *node.child("target") : node;
    findings.push_back({std::move(breach->rule), place.line(), std::move(breach->message), true});
  }
}

// A negative literal, or a union of types.
bool is_notation(const Node& node) {
  if (node.is("BinOp")) return node.in_annotation && node.type_of("op") == "BitOr";
  return node.is("UnaryOp") && node.type_of("op") == "USub" &&
         node.child("operand")->is("Constant");
}

// Where a class is named and not called: `isinstance(x, int)`, a base, a pattern, an annotation.
bool is_only_named(const Knowledge& step, const Node& node) {
  const Node* whole = &node;
  while (whole->parent->is_any({"Tuple", "BinOp"})) whole = whole->parent;
  const Node& user = *whole->parent;
  if (node.in_annotation || whole->field == "bases" || whole->field == "cls") return true;
  if (!user.is("Call") || whole->field != "args" || whole == user.child("args")) return false;
  const std::string callee = step.qualified(*user.child("func"));
  return callee == "isinstance" || callee == "issubclass";
}

bool catches_import_error(const Node& handler) {
  const Node* type = handler.child("type");
  if (type == nullptr) return true;
  return std::ranges::any_of(type->is("Tuple") ? type->children : std::vector{type},
                             [](const Node* one) {
                               const std::string name = one->is("Name") ? one->text("id") : "";
                               return name == "ImportError" || name == "ModuleNotFoundError" ||
                                      name == "Exception" || name == "BaseException";
                             });
}

// Whether the code is ready for the import to fail, or never runs it.
bool is_optional(const Knowledge& step, const Node& import) {
  const auto suppresses = [&](const Node* item) {
    const Node& manager = *item->child("context_expr");
    return manager.is("Call") && step.qualified(*manager.child("func")) == "contextlib.suppress";
  };
  for (const Node* inner = &import; inner->parent != nullptr; inner = inner->parent) {
    const Node& outer = *inner->parent;
    if (inner->field != "body") continue;
    if (std::ranges::any_of(outer.all("handlers"),
                            [](const Node* h) { return catches_import_error(*h); }) ||
        std::ranges::any_of(outer.all("items"), suppresses) ||
        (outer.is("If") && step.qualified(*outer.child("test")) == "typing.TYPE_CHECKING")) {
      return true;
    }
  }
  return false;
}

std::string imported_module(Knowledge& step, const Node& node) {
  if (node.is("alias") && node.parent->is("Import")) return node.text("name");
  if (node.is("ImportFrom"))
    return PyObject_IsTrue(node.get("level").get()) == 0 ? node.text("module") : "";
  if (!node.is("Call") || node.child("args") == nullptr) return "";
  const std::string callee = step.qualified(*node.child("func"));
  if (callee != "__import__" && callee != "importlib.import_module") return "";
  return text_of(step.constant(*node.child("args")).get());
}

// After `from math import *`, a name that is not bound otherwise may be math's.
void check_starred(const Knowledge& step, const wire::Rules& rules, const Node& name,
                   Findings& findings) {
  const auto stars = step.scopes().visible("*", name);
  if (stars.empty() || !step.scopes().visible(name.text("id"), name).empty()) return;
  for (const syntax::Binding& star : stars) {
    const std::string full_name = star.node->parent->text("module") + "." + name.text("id");
    check_operation(rules, {full_name, "", false}, name, findings);
  }
}

}  // namespace

void check_imports(Knowledge& step, const wire::Rules& rules, Findings& findings) {
  if (!rules.imports) return;
  for (const Node& node : step.tree().nodes()) {
    const std::string module = imported_module(step, node);
    if (module.empty() || module.front() == '.' ||
        import_right(rules, module) != ImportRight::kNone)
      continue;
    findings.push_back(
        {"imports", node.line(), import_message(rules, module), !is_optional(step, node)});
  }
}

void check_callables(const Knowledge& step, const wire::Rules& rules, Findings& findings) {
  if (!restricts_operations(rules)) return;
  for (const Node& node : step.tree().nodes()) {
    if (!node.is_any({"Name", "Attribute"}) || node.type_of("ctx") != "Load") continue;
    if (is_only_named(step, node)) continue;
    if (node.is("Name")) check_starred(step, rules, node, findings);
    const std::string name = step.qualified(node);
    if (name.empty()) continue;
    PyObject* builtin = PyDict_GetItemString(PyEval_GetBuiltins(), name.c_str());
    check_operation(rules, {name, "", builtin != nullptr && needs_allowing(name, builtin)}, node,
                    findings);
  }
}

void check_syntax_rules(const syntax::Tree& tree, const wire::Rules& rules, Findings& findings) {
  if (!restricts_operations(rules)) return;
  for (const Node& node : tree.nodes()) {
    const auto check_class = [&](std::string_view type) {
      const auto known = vocabulary().find(type);
      if (known != vocabulary().end()) check_operation(rules, known->second, node, findings);
    };
    if (node.is("AugAssign")) {
      const std::string_view symbol = vocabulary().at(node.type_of("op")).name;
      check_operation(rules, {std::string(symbol) + "=", symbol}, node, findings);
    } else if (node.is_any({"BinOp", "UnaryOp", "BoolOp"})) {
      if (!is_notation(node)) check_class(node.type_of("op"));
    } else if (node.is("Compare")) {
      for_each_item(node.get("ops"), [&](PyObject* op) { check_class(Py_TYPE(op)->tp_name); });
    } else {
      check_class(node.type);
    }
    if (node.field == "ifs") check_class("If");
    if (node.type.starts_with("Async")) check_operation(rules, {"async"}, node, findings);
  }
}

}  // namespace stepbox::worker::check
