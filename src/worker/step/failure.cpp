#include "worker/step/failure.h"

#include <algorithm>

#include "worker/cpython/guest.h"
#include "worker/guards/guards.h"

namespace stepbox::worker {
namespace {

constexpr std::size_t kMaxTextSize = 20'000;
constexpr Py_ssize_t kHugeTextLength = 1 << 20;

// The code may have left too little room to describe its error.
class RecursionRoom {
 public:
  RecursionRoom() { Py_SetRecursionLimit(std::max(limit_, 1000)); }
  RecursionRoom(const RecursionRoom&) = delete;
  RecursionRoom& operator=(const RecursionRoom&) = delete;
  ~RecursionRoom() { Py_SetRecursionLimit(limit_); }

 private:
  int limit_ = Py_GetRecursionLimit();
};

// A huge message is cut before it is copied, since the copies count against the memory limit.
std::string bounded_text(const py::Ref& text) {
  constexpr auto kHalf = static_cast<Py_ssize_t>(kMaxTextSize / 8) - 20;
  const Py_ssize_t length = py::check(PyUnicode_GetLength(text.get()));
  if (length < kHugeTextLength) return bounded(py::utf8(text.get()));
  const auto part = [&](Py_ssize_t start) {
    return py::utf8(py::Ref::own(PyUnicode_Substring(text.get(), start, start + kHalf)).get());
  };
  return part(0) + "\n... [" + std::to_string(length - 2 * kHalf) + " characters omitted] ...\n" +
         part(length - kHalf);
}

py::Ref item(const py::Ref& sequence, Py_ssize_t index) {
  return py::Ref::own(PySequence_GetItem(sequence.get(), index));
}

std::string text_at(const py::Ref& tuple, Py_ssize_t index) {
  return bounded(py::utf8(item(tuple, index).get()));
}

std::uint32_t line_at(const py::Ref& tuple, Py_ssize_t index) {
  return static_cast<std::uint32_t>(py::check(PyLong_AsLong(item(tuple, index).get())));
}

}  // namespace

std::string bounded(std::string text) {
  if (text.size() <= kMaxTextSize) return text;
  const std::size_t omitted = text.size() - kMaxTextSize;
  return text.replace(kMaxTextSize / 2, omitted,
                      "\n... [" + std::to_string(omitted) + " bytes omitted] ...\n");
}

wire::Failure describe_exception(const py::Ref& exception, PyObject* filename) {
  wire::Failure failure;
  const std::string_view full_name = Py_TYPE(exception.get())->tp_name;
  failure.type = bounded(std::string(full_name.substr(full_name.rfind('.') + 1)));
  const std::string_view kind = guards::error_kind(exception.get());
  if (kind == "policy") failure.kind = wire::FailureKind::kPolicy;
  if (kind == "int_size") failure.kind = wire::FailureKind::kIntSize;
  try {
    failure.message = "<exception str() failed>";
    failure.message = bounded_text(py::Ref::own(PyObject_Str(exception.get())));
  } catch (const py::Error&) {
    PyErr_Clear();
  }
  try {
    const RecursionRoom room;
    const py::Ref parts =
        guest_function("step.errors", "describe")(exception, py::Ref::borrow(filename));
    failure.line = line_at(parts, 0);
    failure.traceback = text_at(parts, 1);
    failure.advice = text_at(parts, 2);
    if (failure.kind == wire::FailureKind::kException && item(parts, 3).get() == Py_True) {
      failure.kind = wire::FailureKind::kRefused;
    }
    const py::Ref frames = guest_function("step.errors", "own_frames")(exception);
    for (Py_ssize_t i = 0; i < py::check(PySequence_Size(frames.get())); ++i) {
      const py::Ref frame = item(frames, i);
      failure.frames.push_back(
          {text_at(frame, 0), line_at(frame, 1), text_at(frame, 2), text_at(frame, 3)});
    }
  } catch (const py::Error&) {
    PyErr_Clear();
  }
  return failure;
}

wire::Failure describe_syntax_error(const py::Ref& exception, PyObject* filename) {
  wire::Failure failure = describe_exception(exception, filename);
  failure.kind = wire::FailureKind::kSyntax;
  failure.ran = false;
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_SyntaxError) == 0) return failure;
  try {
    failure.message = bounded_text(py::Ref::own(PyObject_Str(exception.attribute("msg").get())));
  } catch (const py::Error&) {
    PyErr_Clear();
  }
  return failure;
}

}  // namespace stepbox::worker
