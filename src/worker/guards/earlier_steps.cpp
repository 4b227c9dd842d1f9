#include "worker/guards/earlier_steps.h"

#include <map>

#include "worker/cpython/versions.h"
#include "worker/guards/counters.h"
#include "worker/guards/own_code.h"

namespace stepbox::worker::guards {
namespace {

bool have_ticks = false;
bool generators_lack_ticks = false;

struct TracedFrame {
  int offset = 0;
  std::map<int, std::uint64_t> turns;  // By the offset at which a `while` loop starts again.
};

std::map<PyFrameObject*, TracedFrame> traced_frames;

struct Instruction {
  int opcode = EXTENDED_ARG;
  int argument = 0;
  int end = 0;
};

Instruction instruction_at(const py::Ref& code, int offset) {
  const py::Ref bytecode = code.attribute("co_code");
  const auto* bytes = reinterpret_cast<const unsigned char*>(PyBytes_AS_STRING(bytecode.get()));
  while (offset > 0 && bytes[offset - 2] == EXTENDED_ARG) offset -= 2;
  Instruction found{.end = offset};
  for (; found.opcode == EXTENDED_ARG; found.end += 2) {
    found.opcode = bytes[found.end];
    found.argument = found.argument << 8 | bytes[found.end + 1];
  }
  return found;
}

// Where a line event at `offset` goes on.
int landing(const py::Ref& code, int offset) {
  const Instruction jump = instruction_at(code, offset);
  if (!cpython::is_traced_before_jumping(jump.opcode)) return offset;
  return jump.end + 2 - 2 * jump.argument;  // 2 is its cache.
}

// A jump backwards is a turn.
bool count_event(PyFrameObject* frame, int event) {
  const py::Ref code = py::Ref::own(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const Origin* origin = origin_of(code.get());
  if (origin == nullptr || origin->has_ticks) return true;
  TracedFrame& traced = traced_frames[frame];
  const int offset = cpython::instruction_offset(frame);
  const int previous = std::exchange(traced.offset, offset);
  if (event == PyTrace_CALL) {
    constexpr int kResumable = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
    if ((reinterpret_cast<PyCodeObject*>(code.get())->co_flags & kResumable) != 0) return true;
    traced.turns.clear();
    return count_operation();
  }
  const int target = landing(code, offset);
  if (target != offset) {
    traced.offset = target - 1;  // The landing may be reported too.
  } else if (offset > previous) {
    return true;
  }
  traced.turns.erase(traced.turns.upper_bound(target), traced.turns.end());  // Inner loops ended.
  const int opcode = instruction_at(code, target).opcode;
  return count_operation() &&
         (opcode == FOR_ITER || opcode == GET_ANEXT || count_while_turn(traced.turns[target]));
}

int count_traced_line(PyObject* /*self*/, PyFrameObject* frame, int event, PyObject* /*detail*/) {
  if (event != PyTrace_CALL && event != PyTrace_LINE) return 0;
  PyObject* passed = py::entry_point(
      [&] { return py::Ref::borrow(count_event(frame, event) ? Py_None : nullptr); });
  Py_XDECREF(passed);
  return passed != nullptr ? 0 : -1;
}

bool is_generator_without_ticks(const py::Ref& object) {
  const std::string prefix = PyGen_CheckExact(object.get())        ? "gi_"
                             : PyCoro_CheckExact(object.get())     ? "cr_"
                             : PyAsyncGen_CheckExact(object.get()) ? "ag_"
                                                                   : "";
  if (prefix.empty()) return false;
  const Origin* origin = origin_of(object.attribute((prefix + "code").c_str()).get());
  return origin != nullptr && !origin->has_ticks &&
         object.attribute((prefix + "frame").c_str()).get() != Py_None;
}

class Recompiler {
 public:
  explicit Recompiler(bool ticks) : ticks_(ticks) {}

  void update(const py::Ref& function) {
    const py::Ref old = py::Ref::borrow(PyFunction_GET_CODE(function.get()));
    const Origin* origin = origin_of(old.get());
    if (origin == nullptr || origin->has_ticks == ticks_) return;
    std::vector<py::Ref>& codes = compiled_[origin->source];
    if (codes.empty()) {
      const syntax::Quiet quiet;
      syntax::Tree tree(*origin->source);
      codes = code_objects(compile_guarded(tree, ticks_));
    }
    if (origin->index < codes.size() && is_same_function(old, codes[origin->index])) {
      py::check(PyObject_SetAttrString(function.get(), "__code__", codes[origin->index].get()));
    }
  }

 private:
  static bool is_same_function(const py::Ref& a, const py::Ref& b) {
    const auto* first = reinterpret_cast<PyCodeObject*>(a.get());
    const auto* second = reinterpret_cast<PyCodeObject*>(b.get());
    return first->co_firstlineno == second->co_firstlineno &&
           PyUnicode_Compare(first->co_name, second->co_name) == 0;
  }

  bool ticks_;
  std::map<std::shared_ptr<const syntax::Source>, std::vector<py::Ref>> compiled_;
};

}  // namespace

void update_earlier_code(bool ticks) {
  const bool changed = std::exchange(have_ticks, ticks) != ticks;
  if (!has_adopted_functions() || !(changed || generators_lack_ticks)) return;
  generators_lack_ticks = false;
  Recompiler recompiler(ticks);
  const py::Ref objects = py::import("gc").attribute("get_objects")();
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(objects.get()); ++i) {
    const py::Ref object = py::Ref::borrow(PyList_GET_ITEM(objects.get(), i));
    if (PyFunction_Check(object.get())) recompiler.update(object);
    generators_lack_ticks |= ticks && is_generator_without_ticks(object);
  }
  if (generators_lack_ticks) PyEval_SetTrace(count_traced_line, nullptr);
}

void stop_tracing() {
  if (!generators_lack_ticks) return;
  if (PyThreadState_Get()->c_tracefunc == count_traced_line) PyEval_SetTrace(nullptr, nullptr);
  traced_frames.clear();
}

}  // namespace stepbox::worker::guards
