#pragma once

#include "values/python.h"

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace stepbox::worker::syntax {

// A view of one object of Python's `ast`, with the links that the object lacks. The links show the
// tree as it was parsed, whatever has been rewritten since.
struct Node {
  py::Ref object;
  std::string_view type;   // The class's name, as "While".
  std::string_view field;  // The parent's field that holds it, as "orelse".
  const Node* parent = nullptr;
  std::vector<const Node*> children;  // Without operators and contexts: see type_of.
  bool in_annotation = false;

  bool is(std::string_view name) const { return type == name; }
  bool is_any(std::initializer_list<std::string_view> names) const;
  bool is_function() const { return is_any({"FunctionDef", "AsyncFunctionDef", "Lambda"}); }
  bool is_within(const Node& ancestor) const;

  const Node* child(std::string_view name) const;  // The first in that field, or null.
  std::vector<const Node*> all(std::string_view name) const;
  py::Ref get(const char* name) const { return object.attribute(name); }
  std::string text(const char* name) const;          // Empty if the field holds no str.
  std::string_view type_of(const char* name) const;  // For "op" and "ctx".
  std::uint32_t line() const;
};

struct Source {
  py::Ref text;  // Or a tree, which is never rewritten.
  py::Ref filename;
  int start = Py_file_input;  // Or Py_eval_input, or Py_single_input.
  int flags = 0;
  int optimize = -1;

  // Throws py::Error with CPython's own error.
  py::Ref compile() const;
  // Only if `text` is a str.
  std::string_view utf8() const;
};

class Tree {
 public:
  // Throws py::Error with CPython's own error.
  explicit Tree(Source source);
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;

  const Source& source() const { return source_; }
  const Node& root() const { return nodes_.front(); }
  // Each parent comes before its children, and statements come in their order.
  const std::deque<Node>& nodes() const { return nodes_; }

  // A new node at the position of `at`. `fields` are in the grammar's order.
  py::Ref make(const char* type, const Node& at, std::initializer_list<py::Ref> fields) const;
  // A new operator or context.
  py::Ref make(const char* type) const;
  // An expression that gives `object`. It is a constant, so no namespace ever shows it.
  py::Ref embed(const py::Ref& object, const Node& at);

  // Compiles the tree as it has been rewritten.
  py::Ref compile() const;

 private:
  void index(const py::Ref& root);
  py::Ref with_embedded(const py::Ref& code) const;

  Source source_;
  py::Ref embedded_;  // From placeholder to object.
  std::deque<Node> nodes_;
};

// Silences warnings, for text that is compiled a second time.
class Quiet {
 public:
  Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet();

 private:
  py::Ref catcher_;
};

// Keeps the built-in `compile` before any code can replace it. Once, in the template.
void install();

bool is_node(PyObject* object);
// A tree with the fields and positions of `node`'s, without shared nodes or other attributes.
py::Ref copy_of(const py::Ref& node);

void set_field(const py::Ref& node, const char* name, const py::Ref& value);
// Adds to the block that holds `statement`: before it at offset 0, after it at 1.
void insert_beside(const Node& statement, Py_ssize_t offset, const py::Ref& addition);
py::Ref list_of(std::initializer_list<py::Ref> items);

}  // namespace stepbox::worker::syntax
