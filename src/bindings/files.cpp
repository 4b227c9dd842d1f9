#include "bindings/files.h"

#include "bindings/gil.h"
#include "values/python.h"

namespace nb = nanobind;

namespace stepbox::bindings {
namespace {

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Action>
void file_call(Action action) {
  try {
    without_gil(action);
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

}  // namespace

void write_file(host::Session& session, const nb::bytes& path, const nb::bytes& data) {
  file_call([&, path = view(path), data = view(data)] { session.write_file(path, data); });
}

nb::object read_file(host::Session& session, const nb::bytes& path) {
  std::optional<host::FileReader> file;
  file_call([&, path = view(path)] { file = session.open_file(path); });
  nb::object data = nb::steal(
      py::Ref::own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(file->size())))
          .release());
  const std::span buffer(PyBytes_AS_STRING(data.ptr()), file->size());
  std::size_t count = 0;
  file_call([&] { count = file->read(buffer); });
  return count == buffer.size() ? data : nb::bytes(buffer.data(), count);
}

nb::list list_files(host::Session& session) {
  std::vector<std::string> paths;
  file_call([&] { paths = session.list_files(); });
  nb::list list;
  for (const std::string& path : paths) list.append(nb::bytes(path.data(), path.size()));
  return list;
}

}  // namespace stepbox::bindings
