#include "worker/step/tools.h"

#include "worker/cpython/guest.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/state.h"
#include "worker/runtime/stop.h"
#include "worker/step/session.h"

namespace stepbox::worker {
namespace {

using py::Ref;

// They have to fit in a message's head. The rest wait for the next step.
constexpr Py_ssize_t kMaxReleased = 20'000;

// A list that Handle.__del__ appends to. It is never freed, as the session is not.
PyObject* released_handles() {
  static PyObject* list = nullptr;
  if (list == nullptr) {
    list = Session::current().converter.attribute("holdings").attribute("released").release();
  }
  return list;
}

Ref take_released(Py_ssize_t most) {
  Ref taken = Ref::own(PyList_GetSlice(released_handles(), 0, most));
  py::check(PyList_SetSlice(released_handles(), 0, PyList_GET_SIZE(taken.get()), nullptr));
  return taken;
}

// Outside a step, as in a __repr__ that the host asked for, nobody would ever answer.
void require_host(const Session& session) {
  if (in_forked_child()) {
    py::raise(PyExc_RuntimeError, "tools cannot be called from a child process");
  }
  if (on_main_thread() && !session.channel->is_open_for_calls()) {
    py::raise(PyExc_RuntimeError, "tools can be called only during a step");
  }
}

// A call on its way out: the tuple (args, kwargs), then any handles that the host may now free.
struct Call {
  Call(const Session& session, PyObject* const* arguments, Py_ssize_t count) {
    if (count != 3) py::raise(PyExc_TypeError, "a call takes a name, a tuple and a dict");
    require_host(session);
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(arguments[0], &size);
    if (text == nullptr) throw py::Error();
    name.assign(text, static_cast<std::size_t>(size));
    body = wire::share(encode(session, arguments[1], arguments[2]));
  }

  static wire::Buffer encode(const Session& session, PyObject* args, PyObject* kwargs) {
    const auto encode_tuple = [&](PyObject* owned) {
      return values::encode(Ref::own(owned).get(), session.converter.get(),
                            session.max_value_size());
    };
    if (PyList_GET_SIZE(released_handles()) == 0) {
      return encode_tuple(PyTuple_Pack(2, args, kwargs));
    }
    // Few, since they count towards Limits.value_size.
    const Ref released = take_released(16);
    try {
      return encode_tuple(PyTuple_Pack(3, args, kwargs, released.get()));
    } catch (const py::Error&) {
      PyList_SetSlice(released_handles(), 0, 0, released.get());
      throw;
    }
  }

  std::string name;
  wire::SharedBuffer body;
};

Ref value_of(const Session& session, const wire::Frame& reply) {
  const wire::ToolOutcome outcome = reply.as<wire::ToolReply>().outcome;
  if (outcome == wire::ToolOutcome::kFailed || outcome == wire::ToolOutcome::kTimedOut) {
    PyErr_SetObject(outcome == wire::ToolOutcome::kFailed ? PyExc_RuntimeError : PyExc_TimeoutError,
                    py::text(reply.body.view()).get());
    throw py::Error();
  }
  Ref value = values::decode(reply.body.view(), session.converter.get(), values::kUnbounded);
  if (outcome == wire::ToolOutcome::kReturned) return value;
  const Ref exception = guest_function("tools.exceptions", "rebuild")(value);
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
  throw py::Error();
}

std::uint64_t call_id(PyObject* number) {
  return static_cast<std::uint64_t>(py::check(PyLong_AsLongLong(number)));
}

PyObject* call_tool(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return py::entry_point([&] {
    const Session& session = Session::current();
    Call call(session, arguments, count);
    const auto send = [&] {
      return session.channel->send_call(std::move(call.name), !on_main_thread(), call.body);
    };
    return value_of(session, session.await_reply(send));
  });
}

PyObject* start_call(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return py::entry_point([&] {
    const Session& session = Session::current();
    Call call(session, arguments, count);
    const std::uint64_t id = [&] {
      const WithoutGil unlocked;
      return session.channel->send_call(std::move(call.name), true, call.body);
    }();
    return Ref::own(PyLong_FromUnsignedLongLong(id));
  });
}

PyObject* answered_calls(PyObject* /*module*/, PyObject* /*unused*/) {
  return py::entry_point([&] {
    Ref ids = Ref::own(PyList_New(0));
    for (const std::uint64_t id : Session::current().channel->answered_calls()) {
      py::check(PyList_Append(ids.get(), Ref::own(PyLong_FromUnsignedLongLong(id)).get()));
    }
    return ids;
  });
}

PyObject* finish_call(PyObject* /*module*/, PyObject* id) {
  return py::entry_point([&] {
    const Session& session = Session::current();
    return value_of(session, session.await_reply([number = call_id(id)] { return number; }));
  });
}

PyObject* forget_call(PyObject* /*module*/, PyObject* id) {
  return py::entry_point([&] {
    Session::current().channel->forget_call(call_id(id));
    return Ref::borrow(Py_None);
  });
}

PyObject* channel_descriptor(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromLong(kChannelFd);
}

PyObject* end_with_answer(PyObject* /*module*/, PyObject* value) {
  return py::entry_point([&] {
    Session& session = Session::current();
    if (!session.channel->is_open_for_calls()) {
      py::raise(PyExc_RuntimeError, "final_answer can be called only during a step");
    }
    // Copied now, so that a `finally` block cannot change it. The first answer stands.
    wire::Buffer encoded = values::encode(value, session.converter.get(), session.max_value_size());
    if (!session.answer) session.answer = std::move(encoded);
    return Ref::own(raise_stop());
  });
}

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
}

}  // namespace

PyMethodDef* tool_functions() {
  static PyMethodDef functions[] = {
      {"call_tool", as_method(call_tool), METH_FASTCALL, nullptr},
      {"start_call", as_method(start_call), METH_FASTCALL, nullptr},
      {"answered_calls", answered_calls, METH_NOARGS, nullptr},
      {"finish_call", finish_call, METH_O, nullptr},
      {"forget_call", forget_call, METH_O, nullptr},
      {"channel_descriptor", channel_descriptor, METH_NOARGS, nullptr},
      {"end_with_answer", end_with_answer, METH_O, nullptr},
      {},
  };
  return functions;
}

std::vector<std::uint64_t> take_released_handles() {
  std::vector<std::uint64_t> numbers;
  if (PyList_GET_SIZE(released_handles()) == 0) return numbers;
  for_each_item(take_released(kMaxReleased),
                [&](PyObject* number) { numbers.push_back(call_id(number)); });
  return numbers;
}

}  // namespace stepbox::worker
