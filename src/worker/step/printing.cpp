#include "worker/step/printing.h"

#include <unistd.h>

#include <optional>

#include "worker/guards/state.h"
#include "worker/runtime/print_buffer.h"
#include "worker/step/session.h"

namespace stepbox::worker {
namespace {

// The classes' own methods.
PyObject* plain_write_bytes = nullptr;
PyObject* plain_write_text = nullptr;
PyObject* plain_flush = nullptr;

// What has been found fit to use the print buffer. Only compared. Closing, detaching or
// reconfiguring a stream flushes it, and a flush withdraws both, as a change of descriptors does.
const PyObject* fit_file = nullptr;
const PyObject* fit_stream = nullptr;

// While a stream writes this text, whether its file gets the very same bytes.
struct Probe {
  std::string_view text;
  bool arrived = false;
};
thread_local Probe* probe = nullptr;

void withdraw_fitness() { fit_file = fit_stream = nullptr; }

py::Ref call(PyObject* method, PyObject* self, PyObject* argument) {
  return py::Ref::own(PyObject_CallFunctionObjArgs(method, self, argument, nullptr));
}

// Goes on from `done` when a signal has cut a write short. A text stream would drop the rest.
py::Ref write_rest(PyObject* file, PyObject* data, Py_ssize_t done) {
  const py::Ref bytes = py::Ref::own(PyMemoryView_FromObject(data));
  const Py_buffer& all = *PyMemoryView_GET_BUFFER(bytes.get());
  while (done < all.len) {
    py::check(PyErr_CheckSignals());
    const py::Ref rest = py::Ref::own(
        PyMemoryView_FromMemory(static_cast<char*>(all.buf) + done, all.len - done, PyBUF_READ));
    const py::Ref written = call(plain_write_bytes, file, rest.get());
    if (written.get() == Py_None) break;
    done += PyLong_AsSsize_t(written.get());
  }
  return py::Ref::own(PyLong_FromSsize_t(done));
}

py::Ref write_directly(PyObject* file, PyObject* data) {
  py::Ref written = call(plain_write_bytes, file, data);
  if (written.get() == Py_None) return written;  // The code has made the pipe non-blocking.
  const Py_ssize_t done = PyLong_AsSsize_t(written.get());
  if (PyBytes_Check(data) && done == PyBytes_GET_SIZE(data)) return written;
  return write_rest(file, data, done);
}

bool is_fit(PyObject* file) {
  if (file != fit_file && py::Ref::borrow(file).attribute("closed").get() == Py_False &&
      print_buffer::stands_for_descriptor()) {
    fit_file = file;
  }
  return file == fit_file;
}

PyObject* write_error_bytes(PyObject* file, PyObject* data) {
  return py::entry_point([&] { return write_directly(file, data); });
}

PyObject* write_output_bytes(PyObject* file, PyObject* data) {
  return py::entry_point([&] {
    Channel& channel = *Session::current().channel;
    if (!print_buffer::borrow_for_burst(channel) || !is_fit(file)) {
      withdraw_fitness();
      return write_directly(file, data);
    }
    Py_buffer view;
    py::check(PyObject_GetBuffer(data, &view, PyBUF_SIMPLE));
    const std::string_view bytes(static_cast<char*>(view.buf), static_cast<std::size_t>(view.len));
    if (probe != nullptr) probe->arrived = bytes == probe->text;
    const std::size_t left = print_buffer::append_all(channel, bytes).size();
    PyBuffer_Release(&view);
    if (left == 0) return py::Ref::own(PyLong_FromSize_t(bytes.size()));
    return write_rest(file, data, static_cast<Py_ssize_t>(bytes.size() - left));
  });
}

PyObject* flush_output_bytes(PyObject* file, PyObject* /*unused*/) {
  withdraw_fitness();
  return PyObject_CallOneArg(plain_flush, file);
}

std::optional<std::string_view> ascii_of(PyObject* text) {
  if (!PyUnicode_CheckExact(text) || !PyUnicode_IS_COMPACT_ASCII(text)) return std::nullopt;
  return py::ascii_view(text);
}

bool append_text(PyObject* text) {
  if (const auto ascii = ascii_of(text)) return print_buffer::append(*ascii);
  PyObject* encoded = PyUnicode_CheckExact(text) ? PyUnicode_AsUTF8String(text) : nullptr;
  if (encoded == nullptr) {
    PyErr_Clear();  // The stream's own method deals with it.
    return false;
  }
  return print_buffer::append(py::bytes_view(py::Ref::own(encoded).get()));
}

// A stream does not tell how it translates newlines, or whether it holds text back. It is fit once
// a newline has been seen to pass through it unchanged.
py::Ref write_and_classify(PyObject* stream, PyObject* text) {
  const auto ascii = fit_file != nullptr ? ascii_of(text) : std::nullopt;
  if (!ascii || !ascii->ends_with('\n')) return call(plain_write_text, stream, text);
  Probe sent{*ascii};
  Probe* const outer = std::exchange(probe, &sent);
  PyObject* written = PyObject_CallFunctionObjArgs(plain_write_text, stream, text, nullptr);
  probe = outer;
  py::Ref result = py::Ref::own(written);
  if (sent.arrived && fit_file != nullptr) {
    const py::Ref owned = py::Ref::borrow(stream);
    if (owned.attribute("write_through").get() == Py_True &&
        PyUnicode_CompareWithASCIIString(owned.attribute("encoding").get(), "utf-8") == 0) {
      fit_stream = stream;
    }
  }
  return result;
}

PyObject* write_output_text(PyObject* stream, PyObject* text) {
  if (stream == fit_stream && append_text(text)) {
    return PyLong_FromSsize_t(PyUnicode_GET_LENGTH(text));
  }
  return py::entry_point([&] { return write_and_classify(stream, text); });
}

void set_method(const py::Ref& object, PyMethodDef& method) {
  py::check(PyObject_SetAttrString(object.get(), method.ml_name,
                                   py::Ref::own(PyCFunction_New(&method, object.get())).get()));
}

// `name` is a function of `os` after which descriptor 1 may be another file.
template <int Distinct>
void watch_descriptors(const char* name) {
  using Fast = PyObject*(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
  static Fast* plain = nullptr;
  plain = guards::wrap_builtin<Fast>(
      py::import("posix").attribute(name), METH_FASTCALL | METH_KEYWORDS,
      [](PyObject* module, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
        PyObject* result = plain(module, arguments, count, keywords);
        withdraw_fitness();
        return result;
      });
}

}  // namespace

void install_printing() {
  const py::Ref io = py::import("_io");
  plain_write_bytes = io.attribute("FileIO").attribute("write").release();
  plain_write_text = io.attribute("TextIOWrapper").attribute("write").release();
  plain_flush = io.attribute("FileIO").attribute("flush").release();
  watch_descriptors<0>("dup2");
  watch_descriptors<1>("close");
  print_buffer::install();
}

PyObject* adopt_stream(PyObject* /*module*/, PyObject* stream) {
  static PyMethodDef error_bytes{"write", write_error_bytes, METH_O, nullptr};
  static PyMethodDef output_bytes{"write", write_output_bytes, METH_O, nullptr};
  static PyMethodDef output_flush{"flush", flush_output_bytes, METH_NOARGS, nullptr};
  static PyMethodDef output_text{"write", write_output_text, METH_O, nullptr};
  return py::entry_point([&] {
    const py::Ref file = py::Ref::borrow(stream).attribute("buffer");
    if (py::check(PyObject_AsFileDescriptor(file.get())) == STDOUT_FILENO) {
      set_method(file, output_bytes);
      set_method(file, output_flush);
      set_method(py::Ref::borrow(stream), output_text);
    } else {
      set_method(file, error_bytes);
    }
    return py::Ref::borrow(Py_None);
  });
}

}  // namespace stepbox::worker
