#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <utility>

// Ownership and errors for CPython's C interface. Everything here needs the GIL.
namespace stepbox::py {

// A Python exception is set in this thread.
class Error : public std::exception {
 public:
  const char* what() const noexcept override { return "a Python exception is set"; }
};

// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its
// stack, from wherever Python code runs: a call, a hash, a finalizer. That would abort the process
// in our callers' frames, so such a thread sleeps here instead, as later versions make it.
template <class Action>
auto hang_if_ended(Action action) {
  try {
    return action();
  } catch (const abi::__forced_unwind&) {
    for (;;) ::pause();
  }
}

// During shutdown the object is left alone, since a thread that is being unwound has no GIL.
[[gnu::noinline]] inline void drop_reference(PyObject* object) noexcept {
#if PY_VERSION_HEX < 0x030D0000
  if (_Py_IsFinalizing() != 0) return;
#else
  if (Py_IsFinalizing() != 0) return;
#endif
  hang_if_ended([object] { Py_DECREF(object); });
}

// Owns one reference, or none.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) drop_reference(object_);
  }

  // Takes the result of a call that returns a new reference, and throws if the call failed.
  static Ref own(PyObject* object) {
    if (object == nullptr) throw Error();
    return Ref(object);
  }
  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

  Ref attribute(const char* name) const { return own(PyObject_GetAttrString(object_, name)); }

  template <class... Refs>
  Ref operator()(const Refs&... arguments) const {
    return own(PyObject_CallFunctionObjArgs(object_, arguments.get()..., nullptr));
  }

 private:
  explicit Ref(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

// Passes on the status of a call that returns -1 on failure.
template <class Status>
Status check(Status status) {
  if (status < 0) throw Error();
  return status;
}

[[noreturn]] inline void raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw Error();
}

inline Ref import(const char* name) { return Ref::own(PyImport_ImportModule(name)); }

// Bytes that are not UTF-8 become U+FFFD.
inline Ref text(std::string_view utf8) {
  return Ref::own(
      PyUnicode_DecodeUTF8(utf8.data(), static_cast<Py_ssize_t>(utf8.size()), "replace"));
}

// These two do not check the type.
inline std::string_view ascii_view(PyObject* text) {
  return {static_cast<const char*>(PyUnicode_DATA(text)),
          static_cast<std::size_t>(PyUnicode_GET_LENGTH(text))};
}

inline std::string_view bytes_view(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes))};
}

// Lone surrogates become backslash escapes.
inline std::string utf8(PyObject* text) {
  return std::string(
      bytes_view(Ref::own(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace")).get()));
}

// Clears the exception that is set and returns it, with its traceback attached.
inline Ref take_exception() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Ref::own(value);
}

// Runs the body of a function that Python calls: no C++ exception may cross the interpreter.
template <class Body>
PyObject* entry_point(Body body) noexcept {
  try {
    return body().release();
  } catch (const Error&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& fault) {
    PyErr_SetString(PyExc_RuntimeError, fault.what());
    return nullptr;
  }
}

}  // namespace stepbox::py
