#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "bindings/records.h"
#include "values/python.h"

namespace nb = nanobind;

namespace stepbox::bindings {
namespace {

constexpr const char* kMessages = "stepbox._engine.messages";
constexpr const char* kResults = "stepbox._model.result";
constexpr std::array<std::string_view, 3> kStates{"kept", "rolled_back", "reset"};

// Makes an instance of a Python class, from keyword arguments whose names are made only once. It
// calls __init__ itself, since a call of the class would put them in a dictionary first. It has no
// constructor that runs Python: a static's guard must not be held while the GIL can change hands.
template <std::size_t Count>
struct Constructor {
  const char* module;
  const char* name;
  std::array<const char*, Count> keywords;
  PyTypeObject* type = nullptr;
  PyObject* initializer = nullptr;
  PyObject* keyword_names = nullptr;

  template <class... Fields>
  nb::object operator()(Fields&&... fields) {
    static_assert(sizeof...(fields) == Count);
    if (type == nullptr) look_up();
    const std::array<nb::object, Count + 1> owned{
        nb::steal(
            py::Ref::own(PyBaseObject_Type.tp_new(type, nb::tuple().ptr(), nullptr)).release()),
        nb::cast(std::forward<Fields>(fields))...};
    std::array<PyObject*, Count + 1> values{};
    std::ranges::transform(owned, values.begin(), [](const nb::object& one) { return one.ptr(); });
    const auto call = [&] {
      return PyObject_Vectorcall(initializer, values.data(), 1, keyword_names);
    };
    py::Ref::own(py::hang_if_ended(call));
    return owned[0];
  }

  void look_up() {
    nb::list names;
    for (const char* keyword : keywords)
      names.append(nb::steal(PyUnicode_InternFromString(keyword)));
    keyword_names = nb::tuple(names).release().ptr();
    nb::object found = nb::module_::import_(module).attr(name);
    initializer = nb::object(found.attr("__init__")).release().ptr();
    type = reinterpret_cast<PyTypeObject*>(found.release().ptr());
  }
};

template <class... Keywords>
constexpr auto constructor(const char* module, const char* name, Keywords... keywords) {
  return Constructor<sizeof...(Keywords)>{module, name, {keywords...}};
}

nb::object text(std::string_view utf8) { return nb::steal(py::text(utf8).release()); }
nb::object text_or_none(std::string_view utf8) { return utf8.empty() ? nb::none() : text(utf8); }
nb::object bytes(const std::string& data) { return nb::bytes(data.data(), data.size()); }

template <class Items, class Convert>
nb::list list_of(const Items& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::object tool_call(const ToolCall& call) {
  constexpr std::array<std::string_view, 3> kEndings{"answered", "timed_out", "unfinished"};
  static constinit auto make =
      constructor(kResults, "ToolCall", "name", "duration", "error", "_ending");
  return make(call.name, call.duration, text_or_none(call.error),
              text(kEndings.at(static_cast<std::size_t>(call.ending))));
}

nb::object frame(const StackFrame& one) {
  static constinit auto make =
      constructor(kResults, "StackFrame", "file", "line", "function", "source");
  return make(text(one.file), one.line, text(one.function), text(one.source));
}

nb::object coded_warning(const host::Warning& warning) {
  return nb::make_tuple(text(warning.text), warning.code, text_or_none(warning.limit));
}

nb::object file_change(const FileChange& file) {
  constexpr std::array<std::string_view, 3> kKinds{"created", "modified", "deleted"};
  static constinit auto make = constructor(kResults, "FileChange", "path", "change", "size");
  return make(bytes(file.path).attr("decode")("utf-8", "surrogateescape"),
              text(kKinds.at(static_cast<std::size_t>(file.change))), file.size);
}

nb::object connection(const ConnectionAttempt& attempt) {
  return nb::make_tuple(attempt.host, text_or_none(attempt.address), attempt.port, attempt.allowed);
}

nb::object usage(const Usage& used) {
  static constinit auto make =
      constructor(kResults, "Usage", "wall_time", "cpu_time", "peak_memory", "operations");
  return make(used.wall_time, used.cpu_time, used.peak_memory, used.operations);
}

nb::object finding(const wire::Finding& found) {
  static constinit auto make =
      constructor(kResults, "Finding", "rule", "line", "message", "certain");
  return make(text(found.rule), found.line, text(found.message), found.certain);
}

nb::dict forms_of(const Display& display) {
  nb::dict forms;
  for (const Display::Form& form : display.forms) {
    forms[text(form.type)] = form.is_binary ? bytes(form.content) : text(form.content);
  }
  return forms;
}

nb::object output(const Display& display) {
  static constinit auto make_note = constructor("stepbox._model.outputs", "OutputNote", "text",
                                                "position", "is_last_value", "small_png");
  return nb::make_tuple(forms_of(display),
                        make_note(text(display.text), display.position, display.is_last_value,
                                  bytes(display.small_png)));
}

nb::object with_outputs(nb::object made, const std::vector<Display>& outputs) {
  if (!outputs.empty()) {
    nb::module_::import_(kResults).attr("attach_outputs")(made, list_of(outputs, output));
  }
  return made;
}

nb::object result(const host::Outcome& outcome) {
  const Report& report = outcome.report;
  static constinit auto make =
      constructor(kResults, "Result", "stdout", "stderr", "is_final_answer", "error", "state",
                  "warnings", "tool_calls", "files", "usage", "exit_code", "_coded_warnings");
  return make(text(report.standard_output), text(report.standard_error), report.is_final_answer,
              report.error ? to_python(*report.error) : nb::none(),
              text(kStates.at(static_cast<std::size_t>(report.state))),
              list_of(report.warnings, text), list_of(report.tool_calls, tool_call),
              list_of(report.files, file_change), usage(report.usage), report.exit_code,
              list_of(outcome.warnings, coded_warning));
}

}  // namespace

nb::object to_python(host::Event event) {
  if (auto* call = std::get_if<host::ToolRequest>(&event)) {
    static constinit auto make =
        constructor(kMessages, "ToolRequest", "ticket", "name", "arguments", "detached");
    return make(call->ticket, call->name, std::move(call->arguments), call->detached);
  }
  if (const auto* output = std::get_if<host::Output>(&event)) {
    static constinit auto make_display = constructor(kMessages, "Display", "forms");
    if (output->display) return make_display(forms_of(*output->display));
    static constinit auto make = constructor(kMessages, "Output", "stream", "text");
    return make(text(output->stream == Stream::kStdout ? "stdout" : "stderr"), text(output->text));
  }
  return nb::none();
}

nb::object to_python(host::Outcome outcome) {
  static constinit auto make = constructor(kMessages, "Outcome", "result", "value", "step",
                                           "released_handles", "findings", "connections");
  return make(with_outputs(result(outcome), outcome.report.outputs),
              outcome.value.empty() ? nb::none() : nb::cast(std::move(outcome.value)), outcome.step,
              outcome.released_handles, list_of(outcome.findings, finding),
              list_of(outcome.report.connections, connection));
}

nb::object to_python(const host::StepProgress& progress) {
  static constinit auto make = constructor(kMessages, "Progress", "cpu_time", "memory", "line");
  return make(progress.usage.cpu_time, progress.memory, progress.line);
}

nb::object to_python(const Error& error) {
  static constinit auto make =
      constructor(kResults, "Error", "kind", "type", "message", "line", "traceback", "repeats",
                  "text", "cause", "limit", "frames", "_parts");
  const auto& [stack, reason, remarks] = error.parts;
  return make(error.kind, text_or_none(error.type), text(error.message), error.line,
              text(error.traceback), error.repeats, text(error.text), error.cause,
              text_or_none(error.limit), list_of(error.frames, frame),
              nb::make_tuple(text(stack), text(reason), text(remarks)));
}

nb::object to_python(const Protection& protection) {
  static constinit auto make =
      constructor("stepbox._model.policy", "Protection", "name", "active", "detail");
  return make(protection.name, protection.active, protection.detail);
}

State state_named(std::string_view name) {
  const auto* found = std::ranges::find(kStates, name);
  if (found == kStates.end()) throw std::invalid_argument("there is no such state");
  return static_cast<State>(found - kStates.begin());
}

}  // namespace stepbox::bindings
