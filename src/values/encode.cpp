#include "values/codec.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>
#include <vector>

#include "values/budget.h"
#include "values/keys.h"
#include "wire/cbor.h"
#include "wire/tags.h"

namespace stepbox::values {
namespace {

using py::bytes_view;
using py::Ref;
using wire::Major;

// An immutable part below this size is written out again, which keeps ordinary values plain.
constexpr std::uint64_t kWorthSharing = 1024;

[[noreturn]] void refuse_change() { throw Refused("the value changed while it was being copied"); }

// The parts of a value that may turn up again. That one is shared is known only after it has been
// written, so the tags for sharing are put in at the end.
class Sharing {
 public:
  struct Part {
    Ref object;  // Held so that its address is not used again.
    std::size_t offset = 0;
    Extent extent;
    bool complete = false;
    bool shared = false;
    std::uint64_t number = 0;
  };

  Part* find(PyObject* object) {
    const auto found = parts_.find(object);
    return found == parts_.end() ? nullptr : &found->second;
  }

  Part& add(PyObject* object, std::size_t offset) {
    return parts_[object] = Part{Ref::borrow(object), offset};
  }

  void refer(Part& part, std::size_t offset) {
    if (!std::exchange(part.shared, true)) marks_.push_back({part.offset, true, &part});
    marks_.push_back({offset, false, &part});
  }

  void insert_tags(wire::Buffer& out) {
    if (marks_.empty()) return;
    // References take no room yet, so those at a part's offset came before it.
    std::ranges::stable_sort(marks_, {},
                             [](const Mark& mark) { return std::pair(mark.offset, mark.defines); });
    wire::Buffer tags;
    wire::CborWriter writer(tags);
    std::uint64_t defined = 0;
    for (Mark& mark : marks_) {
      mark.tag_offset = tags.size();
      writer.head(Major::kTag, mark.defines ? wire::tag::kShareable : wire::tag::kSharedReference);
      if (mark.defines) {
        mark.part->number = defined++;
      } else {
        writer.head(Major::kUnsigned, mark.part->number);
      }
    }
    std::size_t end = out.size();
    std::size_t shift = tags.size();
    out.extend(shift);
    for (auto mark = marks_.rbegin(); mark != marks_.rend(); ++mark) {
      char* place = out.data() + mark->offset;
      std::memmove(place + shift, place, end - mark->offset);
      std::memcpy(place + mark->tag_offset, tags.data() + mark->tag_offset,
                  shift - mark->tag_offset);
      end = mark->offset;
      shift = mark->tag_offset;
    }
  }

 private:
  struct Mark {
    std::size_t offset;
    bool defines;
    Part* part;
    std::size_t tag_offset = 0;
  };

  std::unordered_map<PyObject*, Part> parts_;
  std::vector<Mark> marks_;
};

class Encoder {
 public:
  Encoder(PyObject* converter, std::uint64_t max_size) : converter_(converter), budget_(max_size) {}

  wire::Buffer run(PyObject* value) {
    write(Ref::borrow(value));
    sharing_.insert_tags(out_);
    return std::move(out_);
  }

 private:
  // Takes a reference of its own: the converter runs Python code, which can change any container.
  void write(const Ref& held) {
    PyObject* value = held.get();
    if (write_scalar(value)) return;
    const bool immutable = PyTuple_CheckExact(value) || PyFrozenSet_CheckExact(value) ||
                           PyUnicode_CheckExact(value) || PyBytes_CheckExact(value);
    if (!immutable) ++mutables_;
    if (Py_REFCNT(value) <= 2) return write_content(value);  // Its container's, and ours.
    if (Sharing::Part* part = sharing_.find(value)) return write_reference(*part);

    const std::size_t offset = out_.size();
    const std::uint64_t mutables_before = mutables_;
    Sharing::Part* part = immutable ? nullptr : &sharing_.add(value, offset);
    const Extent started = budget_.start();
    write_content(value);
    const Extent extent = budget_.finish(started);
    if (immutable) {
      if (extent.size < kWorthSharing && mutables_ == mutables_before) return;
      part = &sharing_.add(value, offset);
    }
    part->extent = extent;
    part->complete = true;
  }

  void write_reference(Sharing::Part& part) {
    if (!part.complete) {
      throw Refused(std::string("the value has a cycle: a '") +
                    Py_TYPE(part.object.get())->tp_name +
                    "' in it contains itself. Pass one without circular references");
    }
    ++mutables_;
    if (!part.shared) budget_.shareable();
    budget_.reference(part.extent);
    sharing_.refer(part, out_.size());
  }

  bool write_scalar(PyObject* value) {
    if (PyUnicode_CheckExact(value)) {
      if (static_cast<std::uint64_t>(PyUnicode_GetLength(value)) >= kWorthSharing) return false;
      write_text(value);
    } else if (PyLong_CheckExact(value)) {
      write_int(value);
    } else if (PyFloat_CheckExact(value)) {
      write_real(PyFloat_AS_DOUBLE(value));
    } else if (value == Py_None) {
      cbor_.null();
    } else if (PyBool_Check(value)) {
      cbor_.boolean(value == Py_True);
    } else if (PyComplex_CheckExact(value)) {
      cbor_.head(Major::kTag, wire::tag::kComplex);
      cbor_.head(Major::kArray, 2);
      budget_.real();
      cbor_.real(PyComplex_RealAsDouble(value));
      cbor_.real(PyComplex_ImagAsDouble(value));
    } else {
      return false;
    }
    return true;
  }

  void write_content(PyObject* value) {
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
      write_sequence(value);
    } else if (PyDict_CheckExact(value)) {
      write_dict(value);
    } else if (PyUnicode_CheckExact(value)) {
      write_text(value);
    } else if (PyBytes_CheckExact(value)) {
      budget_.bytes(bytes_view(value).size());
      cbor_.bytes(bytes_view(value));
    } else if (PyAnySet_CheckExact(value)) {
      write_set(value);
    } else if (PyByteArray_CheckExact(value) || PyMemoryView_Check(value)) {
      cbor_.head(Major::kTag, wire::tag::kByteArray);
      write_buffer(value);
    } else {
      write_converted(value);
    }
  }

  void write_real(double value) {
    budget_.real();
    cbor_.real(value);
  }

  void write_int(PyObject* value) {
    int overflow = 0;
    const long long small = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow == 0) {
      budget_.integer(small < 0, static_cast<std::uint64_t>(small < 0 ? ~small : small));
      return cbor_.integer(small);
    }
    const bool negative = overflow < 0;
    const Ref magnitude = negative ? Ref::own(PyNumber_Invert(value)) : Ref::borrow(value);
    const std::size_t size = (PyLong_AsSize_t(magnitude.attribute("bit_length")().get()) + 7) / 8;
    if (size <= sizeof(std::uint64_t)) {
      const std::uint64_t argument = PyLong_AsUnsignedLongLong(magnitude.get());
      budget_.integer(negative, argument);
      return cbor_.head(negative ? Major::kNegative : Major::kUnsigned, argument);
    }
    budget_.bignum(size);
    const Ref bytes =
        magnitude.attribute("to_bytes")(Ref::own(PyLong_FromSize_t(size)), py::text("big"));
    cbor_.head(Major::kTag, negative ? wire::tag::kNegativeBignum : wire::tag::kBignum);
    cbor_.bytes(bytes_view(bytes.get()));
  }

  void write_text(PyObject* value) {
    if (static_cast<std::uint64_t>(PyUnicode_GET_LENGTH(value)) > budget_.room()) {
      budget_.refuse_size();
    }
    if (PyUnicode_IS_ASCII(value)) return write_utf8(value, py::ascii_view(value));
    // Not PyUnicode_AsUTF8, which would leave a second copy inside the caller's string.
    if (PyObject* utf8 = PyUnicode_AsUTF8String(value)) {
      return write_utf8(value, bytes_view(Ref::own(utf8).get()));
    }
    if (PyErr_ExceptionMatches(PyExc_UnicodeEncodeError) == 0) throw py::Error();
    PyErr_Clear();
    const Ref bytes = Ref::own(PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass"));
    budget_.text(bytes_view(bytes.get()));
    cbor_.head(Major::kTag, wire::tag::kSurrogateText);
    cbor_.bytes(bytes_view(bytes.get()));
  }

  void write_utf8(PyObject* value, std::string_view utf8) {
    Ref* slot = recent_.slot(utf8);
    if (RecentTexts::holds(slot, utf8)) {
      budget_.repeated_text(utf8.size());
    } else {
      budget_.text(utf8);
      RecentTexts::keep(slot, value);
    }
    cbor_.text(utf8);
  }

  void write_buffer(PyObject* value) {
    Py_buffer view;
    py::check(PyObject_GetBuffer(value, &view, PyBUF_FULL_RO));
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    const auto size = static_cast<std::size_t>(view.len);
    budget_.bytes(size);
    cbor_.head(Major::kBytes, size);
    if (size > 0) py::check(PyBuffer_ToContiguous(out_.extend(size), &view, view.len, 'C'));
  }

  void write_sequence(PyObject* value) {
    const Budget::Level level(budget_);
    const Py_ssize_t count = PySequence_Fast_GET_SIZE(value);
    budget_.sequence(count);
    if (PyTuple_CheckExact(value)) cbor_.head(Major::kTag, wire::tag::kTuple);
    cbor_.head(Major::kArray, count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (PySequence_Fast_GET_SIZE(value) != count) refuse_change();
      write(Ref::borrow(PySequence_Fast_GET_ITEM(value, i)));
    }
  }

  void write_key(const Ref& key, EqualHashes& hashes) {
    const std::uint64_t before = budget_.walked();
    write(key);
    hashes.add(key.get(), budget_.walked() - before);
  }

  void write_dict(PyObject* value) {
    const Budget::Level level(budget_);
    const Py_ssize_t count = PyDict_GET_SIZE(value);
    budget_.dict(count);
    cbor_.head(Major::kMap, count);
    EqualHashes hashes(collision_work_);
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* key = nullptr;
      PyObject* item = nullptr;
      if (PyDict_GET_SIZE(value) != count || PyDict_Next(value, &position, &key, &item) == 0) {
        refuse_change();
      }
      const Ref held_item = Ref::borrow(item);
      write_key(Ref::borrow(key), hashes);
      write(held_item);
    }
    hashes.check();
  }

  void write_set(PyObject* value) {
    const Budget::Level level(budget_);
    const Py_ssize_t count = PySet_GET_SIZE(value);
    budget_.set(count);
    cbor_.head(Major::kTag,
               PyFrozenSet_CheckExact(value) ? wire::tag::kFrozenSet : wire::tag::kSet);
    cbor_.head(Major::kArray, count);
    EqualHashes hashes(collision_work_);
    const Ref members = Ref::own(PyObject_GetIter(value));
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* member = PyIter_Next(members.get());
      if (member == nullptr) {
        PyErr_Clear();
        refuse_change();
      }
      write_key(Ref::own(member), hashes);
    }
    hashes.check();
  }

  // reduce(value, room) gives (tag, content); (None, a built-in value to send instead); or None if
  // the value is plainly larger than `room`.
  void write_converted(PyObject* value) {
    const Budget::Level level(budget_);
    const Ref reduced =
        Ref::borrow(converter_)
            .attribute("reduce")(Ref::borrow(value),
                                 Ref::own(PyLong_FromUnsignedLongLong(budget_.room())));
    if (reduced.get() == Py_None) budget_.refuse_size();
    PyObject* number = nullptr;
    PyObject* content = nullptr;
    if (PyArg_UnpackTuple(reduced.get(), "reduce", 2, 2, &number, &content) == 0) throw py::Error();
    if (number == Py_None) return write_unshared(content);
    const auto tag_number = static_cast<std::uint64_t>(py::check(PyLong_AsLong(number)));
    cbor_.head(Major::kTag, tag_number);
    if (wire::tag::is_typed_array(tag_number)) {
      write_buffer(content);
    } else {
      write_unshared(content);
    }
    budget_.converted(converter_, tag_number, content);
  }

  void write_unshared(PyObject* value) {
    if (!write_scalar(value)) write_content(value);
  }

  PyObject* converter_;
  Budget budget_;
  wire::Buffer out_;
  wire::CborWriter cbor_{out_};
  RecentTexts recent_;
  Sharing sharing_;
  std::uint64_t mutables_ = 0;  // How many parts so far have an identity that matters.
  double collision_work_ = 0;
};

}  // namespace

wire::Buffer encode(PyObject* value, PyObject* converter, std::uint64_t max_size) {
  try {
    return py::hang_if_ended([&] { return Encoder(converter, max_size).run(value); });
  } catch (const Refused& refusal) {
    py::raise(PyExc_TypeError, refusal.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
    throw py::Error();
  }
}

}  // namespace stepbox::values
