// stepbox._core: the host engine for Python. python/stepbox/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <system_error>

#include "bindings/gil.h"
#include "bindings/records.h"
#include "host/session/session.h"
#include "sys/process.h"
#include "values/codec.h"
#include "values/python.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace stepbox::bindings {
namespace {

struct Pool {
  Share<host::Pool> engine;
};

// The Engine of python/stepbox/_engine/protocol.py.
struct Session {
  Share<host::Session> engine;
  LimitsReader limits;
};

// Does `action` and waits for the next event in one release of the GIL: between the two, a step's
// clock would run while another thread held it.
template <class Action>
nb::object then_next(const Session& session, Action action) {
  host::Event event;
  std::optional<host::Outcome> outcome;
  without_gil([&] {
    action(*session.engine);
    event = session.engine->next();
    if (std::holds_alternative<host::Finished>(event)) outcome = session.engine->take_outcome();
  });
  return py::hang_if_ended(
      [&] { return outcome ? to_python(std::move(*outcome)) : to_python(std::move(event)); });
}

// The front keeps `body`, in case the step pauses.
host::ToolAnswer tool_answer(wire::Buffer& body, const std::optional<std::string>& error) {
  return {error ? wire::ToolOutcome::kRaised : wire::ToolOutcome::kReturned, body.alias(),
          error.value_or("")};
}

void translate(const std::exception_ptr& fault, void* /*payload*/) {
  const auto raise_sandbox_error = [](const std::string& message) {
    const nb::object type = nb::module_::import_("stepbox._model.errors").attr("SandboxError");
    PyErr_SetObject(type.ptr(), py::text(message).get());
  };
  try {
    std::rethrow_exception(fault);
  } catch (const py::Error&) {
    return;
  } catch (const std::system_error& error) {
    const bool is_out_of_descriptors = error.code() == std::errc::too_many_files_open;
    raise_sandbox_error(
        std::string(error.what()) +
        (is_out_of_descriptors ? ". A session takes eleven: close some, or raise ulimit -n." : ""));
  } catch (const SandboxError& error) {
    raise_sandbox_error(error.what());
  }
}

void bind_values(nb::module_& module) {
  nb::class_<wire::Buffer>(module, "Encoded")
      .def("__init__",
           [](wire::Buffer* self, const nb::bytes& bytes) {
             new (self) wire::Buffer({bytes.c_str(), bytes.size()});
           })
      .def("__len__", &wire::Buffer::size)
      .def("__bytes__",
           [](const wire::Buffer& self) { return nb::bytes(self.view().data(), self.size()); });
  module.def(
      "encode",
      [](nb::handle value, nb::handle converter) {
        return values::encode(value.ptr(), converter.ptr(), values::kUnbounded);
      },
      "value"_a.none(), "converter"_a);
  module.def("decode", [](const wire::Buffer& bytes, nb::handle converter, std::uint64_t max_size) {
    return nb::steal(values::decode(bytes.view(), converter.ptr(), max_size).release());
  });
}

void open_pool(Pool* self, nb::handle given) {
  host::PoolSettings settings = pool_settings_from(given);
  new (self) Pool{without_gil([&] { return host::Pool::open(std::move(settings)); })};
}

Session open_session(const Pool& pool, nb::handle given) {
  LimitsReader limits;
  host::SessionSettings settings =
      py::hang_if_ended([&] { return session_settings_from(given, limits); });
  auto engine = without_gil([&] { return host::Session::open(pool.engine, std::move(settings)); });
  return {std::move(engine), std::move(limits)};
}

void bind_pool(nb::module_& module) {
  nb::class_<Pool>(module, "Pool")
      .def("__init__", &open_pool)
      .def("open", &open_session)
      .def("close", [](const Pool& pool) { without_gil([&] { pool.engine->close(); }); })
      .def("has_expired", [](const Pool& pool) { return pool.engine->launcher().has_expired(); })
      .def("preload_judge",
           [](const Pool& pool) { without_gil([&] { pool.engine->launcher().preload_judge(); }); })
      .def("protections", [](const Pool& pool) {
        nb::list protections;
        for (const Protection& one : pool.engine->protections()) protections.append(to_python(one));
        return protections;
      });
}

nb::object start(Session& session, host::RequestId id, nb::handle given) {
  host::Request request = py::hang_if_ended([&] { return request_from(given, session.limits); });
  return then_next(session, [&](host::Session& engine) { engine.start(id, std::move(request)); });
}

template <auto Method, class... Arguments>
nb::object fork_session(const Session& session, Arguments... arguments) {
  auto result = without_gil([&] { return (*session.engine.*Method)(arguments...); });
  if (const auto* error = std::get_if<Error>(&result)) return to_python(*error);
  return nb::cast(Session{std::get<0>(std::move(result))});
}

// For a method that gives a plain value, or an error.
template <auto Method, class... Arguments>
nb::object value_or_error(const Session& session, Arguments... arguments) {
  auto result = without_gil([&] { return (*session.engine.*Method)(arguments...); });
  if (const auto* error = std::get_if<Error>(&result)) return to_python(*error);
  return nb::cast(std::get<0>(std::move(result)));
}

// For a method that gives an optional record.
template <auto Method>
nb::object fetch(const Session& session) {
  auto record = without_gil([&] { return (*session.engine.*Method)(); });
  return record ? to_python(std::move(*record)) : nb::none();
}

template <void (host::Session::*Method)()>
void call(const Session& session) {
  without_gil([&] { (*session.engine.*Method)(); });
}

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// For a session's file calls. Paths are bytes, and a FileError becomes an OSError.
template <class Action>
auto file_call(Action action) {
  try {
    return without_gil(action);
  } catch (const host::FileError& fault) {
    const nb::object path = nb::bytes(fault.path().data(), fault.path().size())
                                .attr("decode")("utf-8", "surrogateescape");
    // The constructor picks the subclass, such as FileNotFoundError.
    const nb::object error =
        nb::handle(PyExc_OSError)(fault.code().value(), fault.reason().c_str(), path);
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error();
  }
}

void write_file(const Session& session, const nb::bytes& path, const nb::bytes& data) {
  file_call([&, path = view(path), data = view(data)] { session.engine->write_file(path, data); });
}

nb::object read_file(const Session& session, const nb::bytes& path) {
  const auto file = file_call([&, path = view(path)] { return session.engine->open_file(path); });
  nb::object data = nb::steal(
      py::Ref::own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(file.size())))
          .release());
  const std::span buffer(PyBytes_AS_STRING(data.ptr()), file.size());
  const std::size_t count = file_call([&] { return file.read(buffer); });
  return count == buffer.size() ? data : nb::bytes(buffer.data(), count);
}

nb::list list_files(const Session& session) {
  const auto paths = file_call([&] { return session.engine->list_files(); });
  nb::list list;
  for (const std::string& path : paths) list.append(nb::bytes(path.data(), path.size()));
  return list;
}

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def("start", &start)
      .def("next", [](const Session& session) { return then_next(session, [](host::Session&) {}); })
      .def(
          "reply_then_next",
          [](const Session& session, std::uint64_t ticket, wire::Buffer& body,
             const std::optional<std::string>& error) {
            return then_next(session, [&](host::Session& engine) {
              engine.reply(ticket, tool_answer(body, error), true);
            });
          },
          "ticket"_a, "body"_a, "error"_a.none())
      .def(
          "reply",
          [](const Session& session, std::uint64_t ticket, wire::Buffer& body,
             const std::optional<std::string>& error) {
            session.engine->reply(ticket, tool_answer(body, error), false);
          },
          "ticket"_a, "body"_a, "error"_a.none())
      .def("abandon", &fetch<&host::Session::abandon>)
      .def("progress", &fetch<&host::Session::progress>)
      .def("cancel", [](const Session& session,
                        host::RequestId id) { without_gil([&] { session.engine->cancel(id); }); })
      .def("mark_unseen",
           [](const Session& session, std::uint32_t step, const std::string& state) {
             session.engine->mark_unseen(step, state_named(state));
           })
      .def("reset", &call<&host::Session::reset>)
      .def("close", &call<&host::Session::close>)
      .def("fork", &fork_session<&host::Session::fork, bool>, "disposable"_a = false)
      .def("fork_to_read", &fork_session<&host::Session::fork_to_read>)
      .def("checkpoint", &value_or_error<&host::Session::checkpoint>)
      .def("restore", &value_or_error<&host::Session::restore, host::CheckpointId>)
      .def("discard",
           [](const Session& session, host::CheckpointId id) {
             without_gil([&] { session.engine->discard(id); });
           })
      .def("continue_from",
           [](const Session& session, std::uint32_t step,
              const std::map<std::uint32_t, std::string>& sources,
              const std::vector<std::string>& warnings) {
             without_gil([&] { session.engine->continue_from(step, sources, warnings); });
           })
      .def("write_file", &write_file)
      .def("read_file", &read_file)
      .def("list_files", &list_files)
      .def("require_own", [](const Session& session) { session.engine->pool().require_own(); })
      .def("workspace", [](const Session& session) {
        const std::string& path = session.engine->workspace();
        return nb::steal(py::Ref::own(PyUnicode_DecodeFSDefault(path.c_str())).release());
      });
}

}  // namespace
}  // namespace stepbox::bindings

// NOLINTNEXTLINE(bugprone-reserved-identifier,performance-unnecessary-value-param): nanobind's
// macro.
NB_MODULE(_core, module) {
  using namespace stepbox::bindings;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_values(module);
  module.def("default_limits", [] { return to_python(stepbox::Limits{}); });
  module.def("has_pidfds", &stepbox::sys::has_pidfds);
  bind_pool(module);
  bind_session(module);
}
