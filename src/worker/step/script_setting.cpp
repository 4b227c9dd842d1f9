#include "worker/step/script_setting.h"

#include <dirent.h>

#include <memory>

#include "worker/cpython/guest.h"

namespace stepbox::worker {
namespace {

// Returns what was there. An empty `value` removes the name.
py::Ref replace_item(PyObject* dict, const char* name, const py::Ref& value) {
  py::Ref old = py::Ref::borrow(PyDict_GetItemString(dict, name));
  if (value) {
    py::check(PyDict_SetItemString(dict, name, value.get()));
  } else if (old) {
    py::check(PyDict_DelItemString(dict, name));
  }
  return old;
}

py::Ref exchange_in_sys(const char* name, const py::Ref& value) {
  py::Ref old = py::Ref::borrow(PySys_GetObject(name));
  py::check(PySys_SetObject(name, value.get()));
  return old;
}

py::Ref arguments_of(const wire::Script& script) {
  py::Ref arguments = py::Ref::own(PyList_New(0));
  py::check(PyList_Append(arguments.get(), path_object(script.name).get()));
  for (const std::string& argument : script.arguments) {
    py::check(PyList_Append(arguments.get(), path_object(argument).get()));
  }
  return arguments;
}

py::Ref path_that_starts_with(const py::Ref& folder) {
  py::Ref path = py::Ref::own(PyList_New(0));
  py::check(PyList_Append(path.get(), folder.get()));
  for_each_item(py::Ref::borrow(PySys_GetObject("path")), [&](PyObject* entry) {
    if (py::check(PyObject_RichCompareBool(entry, folder.get(), Py_EQ)) == 0) {
      py::check(PyList_Append(path.get(), entry));
    }
  });
  return path;
}

bool has_neighbours(const wire::Script& script) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(script.folder.c_str()), ::closedir);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream.
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.' && entry->d_name != script.name) return true;
  }
  return false;
}

}  // namespace

py::Ref script_filename(const wire::Script& script) {
  return path_object(script.folder + "/" + script.name);
}

ScriptSetting::ScriptSetting(const wire::Script& script, const py::Ref& variables)
    : script_(script), folder_(path_object(script.folder)) {
  const py::Ref names = guest_function("step.script", "special_names")(script_filename(script));
  old_path_ = exchange_in_sys("path", path_that_starts_with(folder_));
  old_arguments_ = exchange_in_sys("argv", arguments_of(script));
  final_answer_ = replace_item(PyEval_GetBuiltins(), "final_answer", {});
  // Before __main__ is made, which the collector has to see.
  shutdown_.emplace();
  const py::Ref main = py::Ref::own(PyModule_New("__main__"));
  globals_ = py::Ref::borrow(PyModule_GetDict(main.get()));
  py::check(PyDict_Update(globals_.get(), variables.get()));
  py::check(PyDict_Update(globals_.get(), names.get()));
  old_main_ = replace_item(PyImport_GetModuleDict(), "__main__", main);
}

bool ScriptSetting::suits(const wire::Script& script) const {
  return script.folder == script_.folder && script.name == script_.name &&
         script.arguments == script_.arguments;
}

void ScriptSetting::undo() const {
  exchange_in_sys("path", old_path_);
  exchange_in_sys("argv", old_arguments_);
  replace_item(PyEval_GetBuiltins(), "final_answer", final_answer_);
  replace_item(PyImport_GetModuleDict(), "__main__", old_main_);
}

py::Ref ScriptSetting::enter() {
  if (has_neighbours(script_)) {
    guest_function("step.script", "unshadow")(folder_);
    shutdown_->count_modules();
  }
  return std::move(globals_);
}

}  // namespace stepbox::worker
