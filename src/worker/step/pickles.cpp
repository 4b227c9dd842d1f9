#include "worker/step/pickles.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "sys/scope_exit.h"
#include "worker/cpython/set_tables.h"

namespace stepbox::worker {
namespace {

using Pickles = std::span<unsigned char>;

constexpr unsigned char kMemoizeCode = 0x94;
constexpr unsigned char kFrameCode = 0x95;

std::uint64_t little_endian(Pickles bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | bytes[i];
  return value;
}

void store_little_endian(Pickles bytes, std::uint64_t value) {
  for (unsigned char& byte : bytes)
    byte = static_cast<unsigned char>(std::exchange(value, value >> 8));
}

bool reads_memo(Pickles instruction) { return instruction[0] == 'h' || instruction[0] == 'j'; }

// The first instruction. Empty if it is cut short, or is none that our pickler writes.
Pickles first_instruction(Pickles rest) {
  const auto fixed = [&](std::uint64_t size) {
    return size < rest.size() ? rest.first(1 + size) : Pickles();
  };
  const auto counted = [&](std::size_t width) {
    if (fixed(width).empty()) return Pickles();
    return fixed(width + std::min<std::uint64_t>(little_endian(rest.subspan(1, width)), INT64_MAX));
  };
  // clang-format off
  switch (rest[0]) {
    case '(': case '.': case '0': case '1': case 'N': case 'Q': case 'R': case ')': case ']':
    case '}': case 'a': case 'b': case 'e': case 's': case 't': case 'u': case 0x81: case 0x85:
    case 0x86: case 0x87: case 0x88: case 0x89: case 0x8f: case 0x90: case 0x91: case 0x92:
    case 0x93: case kMemoizeCode: case 0x97: case 0x98:
      return fixed(0);
    case 'K': case 'h': case 0x80: case 0x82: return fixed(1);
    case 'M': case 0x83: return fixed(2);
    case 'J': case 'j': case 0x84: return fixed(4);
    case 'G': case kFrameCode: return fixed(8);
    case 'C': case 0x8a: case 0x8c: return counted(1);
    case 'B': case 'X': case 0x8b: return counted(4);
    case 0x8d: case 0x8e: case 0x96: return counted(8);
    case 'c': {  // Two lines follow.
      const auto first = std::ranges::find(rest, '\n');
      const auto second = first == rest.end() ? first : std::find(first + 1, rest.end(), '\n');
      return fixed(static_cast<std::size_t>(second - rest.begin()));
    }
    default: return {};
  }
  // clang-format on
}

// In order, the memo's places that some instruction reads. Nothing if the pickles are malformed.
std::optional<std::vector<std::uint64_t>> memo_places_read(Pickles rest) {
  std::vector<bool> is_read;
  while (!rest.empty()) {
    const Pickles instruction = first_instruction(rest);
    if (instruction.empty()) return std::nullopt;
    if (instruction[0] == kMemoizeCode) is_read.push_back(false);
    if (reads_memo(instruction)) {
      const std::uint64_t place = little_endian(instruction.subspan(1));
      if (place >= is_read.size()) return std::nullopt;
      is_read[place] = true;
    }
    rest = rest.subspan(instruction.size());
  }
  std::vector<std::uint64_t> places;
  for (std::size_t place = 0; place < is_read.size(); ++place) {
    if (is_read[place]) places.push_back(place);
  }
  return places;
}

// As pickletools.optimize, but in place and over pickles that share a memo. Returns the new size.
std::size_t drop_unread_memo_entries(Pickles pickles) {
  const auto places = memo_places_read(pickles);
  if (!places) return pickles.size();
  auto next_place = places->begin();
  std::uint64_t place = 0;
  std::size_t written = 0;
  // The size of the current frame where it now lies, and where that frame ends in the input.
  Pickles frame_size;
  std::uint64_t frame_end = 0;
  for (std::size_t read = 0; read < pickles.size();) {
    const Pickles instruction = first_instruction(pickles.subspan(read));
    read += instruction.size();
    if (instruction[0] == kMemoizeCode) {
      const bool is_read = next_place != places->end() && *next_place == place;
      ++place;
      if (!is_read) {
        if (read <= frame_end) store_little_endian(frame_size, little_endian(frame_size) - 1);
        continue;
      }
      ++next_place;
    }
    const Pickles moved = pickles.subspan(written, instruction.size());
    std::memmove(moved.data(), instruction.data(), moved.size());
    written += moved.size();
    if (moved[0] == kFrameCode) {
      frame_size = moved.subspan(1);
      frame_end = read + little_endian(frame_size);
    } else if (reads_memo(moved)) {
      const auto found = std::ranges::lower_bound(*places, little_endian(moved.subspan(1)));
      store_little_endian(moved.subspan(1), static_cast<std::uint64_t>(found - places->begin()));
    }
  }
  return written;
}

PyObject* trim_memo(PyObject* /*module*/, PyObject* arguments) {
  return py::entry_point([&] {
    Py_buffer view{};
    if (PyArg_ParseTuple(arguments, "w*", &view) == 0) throw py::Error();
    const sys::ScopeExit release([&] { PyBuffer_Release(&view); });
    return py::Ref::own(PyLong_FromSize_t(drop_unread_memo_entries(
        {static_cast<unsigned char*>(view.buf), static_cast<std::size_t>(view.len)})));
  });
}

// The memo never holds a number, but it does hold a tuple around one.
class NumberBoxes {
 public:
  void add(PyObject* number, py::Ref box) {
    boxes_[number] = {py::Ref::borrow(number), std::move(box)};
  }

  py::Ref box_for(PyObject* value) {
    const bool is_float = PyFloat_CheckExact(value);
    const bool is_in_new_box = std::exchange(newly_boxed_, nullptr) == value;
    if ((!is_float && !PyLong_CheckExact(value)) || Py_REFCNT(value) < 2 || is_in_new_box ||
        (!is_float && is_small_int(value))) {
      return py::Ref::borrow(Py_None);
    }
    if (const auto found = boxes_.find(value); found != boxes_.end()) return found->second.second;
    // A NaN equals nothing, so containers find one by its identity alone.
    const bool is_nan = is_float && std::isnan(PyFloat_AS_DOUBLE(value));
    if (boxes_.size() >= kFreeBoxes && Py_REFCNT(value) < kReferencesWorthABox && !is_nan) {
      return py::Ref::borrow(Py_None);
    }
    py::Ref box = py::Ref::own(PyTuple_Pack(1, value));
    add(value, box);
    newly_boxed_ = value;
    return box;
  }

 private:
  // A box takes more memory than a few copies of its number.
  static constexpr std::size_t kFreeBoxes = 10'000;
  static constexpr Py_ssize_t kReferencesWorthABox = 16;

  // The interpreter has one object for each of these.
  static bool is_small_int(PyObject* number) {
    int overflow = 0;
    const long value = PyLong_AsLongAndOverflow(number, &overflow);
    return overflow == 0 && value >= -5 && value <= 256;
  }

  std::unordered_map<PyObject*, std::pair<py::Ref, py::Ref>> boxes_;
  PyObject* newly_boxed_ = nullptr;
};

// pickle shows numbers and sets to no other hook than persistent_id.
struct IdHook {
  static constexpr Py_ssize_t kQuickToDescribe = 16;

  NumberBoxes boxes;
  py::Ref set_tables;
  // The pickler's memo keeps them alive.
  std::unordered_set<PyObject*> seen_sets;

  static IdHook* in(PyObject* capsule) {
    return static_cast<IdHook*>(PyCapsule_GetPointer(capsule, nullptr));
  }

  void note_set(PyObject* set) {
    if (seen_sets.contains(set)) return;
    const std::string table = cpython::describe_set_table(set);
    if (!table.empty() || PySet_GET_SIZE(set) > kQuickToDescribe) seen_sets.insert(set);
    if (table.empty()) return;
    const py::Ref pair = py::Ref::own(Py_BuildValue("(Oy#)", set, table.data(), std::ssize(table)));
    py::check(PyList_Append(set_tables.get(), pair.get()));
  }
};

PyObject* persistent_id(PyObject* capsule, PyObject* value) {
  return py::entry_point([&] {
    IdHook& hook = *IdHook::in(capsule);
    if (PyAnySet_CheckExact(value)) hook.note_set(value);
    return hook.boxes.box_for(value);
  });
}

PyObject* make_persistent_id(PyObject* /*module*/, PyObject* arguments) {
  return py::entry_point([&] {
    static PyMethodDef definition{"persistent_id", persistent_id, METH_O, nullptr};
    PyObject* known = nullptr;
    PyObject* set_tables = nullptr;
    if (PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &known, &PyList_Type, &set_tables) == 0) {
      throw py::Error();
    }
    auto hook = std::make_unique<IdHook>();
    hook->set_tables = py::Ref::borrow(set_tables);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(known); ++i) {
      PyObject* number = nullptr;
      PyObject* box = nullptr;
      if (PyArg_Parse(PyList_GET_ITEM(known, i), "(OO)", &number, &box) == 0) throw py::Error();
      hook->boxes.add(number, py::Ref::borrow(box));
    }
    const py::Ref capsule = py::Ref::own(
        PyCapsule_New(hook.get(), nullptr, [](PyObject* ended) { delete IdHook::in(ended); }));
    [[maybe_unused]] const IdHook* const owned_by_capsule = hook.release();
    return py::Ref::own(PyCFunction_New(&definition, capsule.get()));
  });
}

PyObject* arrange_set(PyObject* /*module*/, PyObject* arguments) {
  return py::entry_point([&] {
    PyObject* set = nullptr;
    PyObject* table = nullptr;
    if (PyArg_ParseTuple(arguments, "OS", &set, &table) == 0) throw py::Error();
    if (PyAnySet_CheckExact(set)) cpython::arrange_set_table(set, py::bytes_view(table));
    return py::Ref::borrow(Py_None);
  });
}

}  // namespace

PyMethodDef* pickle_functions() {
  static PyMethodDef functions[] = {
      {"trim_memo", trim_memo, METH_VARARGS, nullptr},
      {"make_persistent_id", make_persistent_id, METH_VARARGS, nullptr},
      {"arrange_set", arrange_set, METH_VARARGS, nullptr},
      {},
  };
  return functions;
}

}  // namespace stepbox::worker
