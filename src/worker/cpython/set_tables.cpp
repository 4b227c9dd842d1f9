#include "worker/cpython/set_tables.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <vector>

namespace stepbox::worker::cpython {
namespace {

constexpr std::size_t kLargestTable = std::size_t{1} << 18;
// That of a slot whose item was removed. No object has it.
constexpr Py_hash_t kRemovedHash = -1;

// A description is a list of these. The first holds the table's size, and where pop() goes on.
struct [[gnu::packed]] Slot {
  std::uint32_t index;
  std::int64_t hash;
};

PySetObject& as_set(PyObject* set) { return *reinterpret_cast<PySetObject*>(set); }

std::span<setentry> table_of(PySetObject& set) {
  return {set.table, static_cast<std::size_t>(set.mask) + 1};
}

// A new set's, once that many items have been added one by one.
std::size_t usual_table_size(std::size_t count) {
  std::size_t size = PySet_MINSIZE;
  for (std::size_t full = 0; (full = ((size - 1) * 3 + 4) / 5) <= count;) {
    size = std::bit_ceil((full * (full > 50'000 ? 2 : 4)) + 1);
  }
  return size;
}

PyObject* removed_key() {
  static PyObject* const key = [] {
    const py::Ref set = py::Ref::own(PySet_New(nullptr));
    py::check(PySet_Add(set.get(), Py_False));
    py::check(PySet_Discard(set.get(), Py_False));
    return as_set(set.get()).table[0].key;
  }();
  return key;
}

}  // namespace

std::string describe_set_table(PyObject* object) {
  PySetObject& set = as_set(object);
  const std::span<setentry> table = table_of(set);
  if (table.size() > kLargestTable) return {};
  std::vector<Slot> slots{{static_cast<std::uint32_t>(table.size()), set.finger}};
  bool is_usual = set.finger == 0 && set.fill == set.used &&
                  table.size() == usual_table_size(static_cast<std::size_t>(set.used));
  for (std::uint32_t index = 0; index < table.size(); ++index) {
    if (table[index].key == nullptr) continue;
    slots.push_back({index, table[index].hash});
    is_usual &= (table[index].hash & set.mask) == static_cast<Py_hash_t>(index);
  }
  if (is_usual) return {};
  return {reinterpret_cast<const char*>(slots.data()), slots.size() * sizeof(Slot)};
}

void arrange_set_table(PyObject* object, std::string_view description) {
  PySetObject& set = as_set(object);
  std::vector<Slot> slots(description.size() / sizeof(Slot));
  if (slots.empty()) return;
  std::memcpy(slots.data(), description.data(), slots.size() * sizeof(Slot));
  const std::size_t size = slots[0].index;
  if (!std::has_single_bit(size) || size < PySet_MINSIZE || size > kLargestTable ||
      slots.size() > size) {
    return;
  }

  // Sorted by hash, the items and their slots pair off.
  std::vector<setentry> items;
  std::ranges::copy_if(table_of(set), std::back_inserter(items), [](const setentry& entry) {
    return entry.key != nullptr && entry.hash != kRemovedHash;
  });
  std::ranges::stable_sort(items, {}, &setentry::hash);
  const std::span<Slot> wanted = std::span(slots).subspan(1);
  std::ranges::stable_sort(wanted, {}, [](const Slot& slot) -> std::int64_t { return slot.hash; });
  std::vector<setentry> arranged(size);
  auto item = items.begin();
  for (const Slot& slot : wanted) {
    if (slot.index >= size || arranged[slot.index].key != nullptr) return;
    if (slot.hash != kRemovedHash && (item == items.end() || item->hash != slot.hash)) return;
    arranged[slot.index] =
        slot.hash == kRemovedHash ? setentry{removed_key(), kRemovedHash} : *item++;
  }
  if (item != items.end()) return;

  setentry* const table = size == PySet_MINSIZE ? set.smalltable : PyMem_New(setentry, size);
  if (table == nullptr) throw std::bad_alloc();
  std::ranges::copy(arranged, table);
  if (set.table != set.smalltable) PyMem_Free(set.table);
  set.table = table;
  set.mask = static_cast<Py_ssize_t>(size) - 1;
  set.fill = std::ssize(wanted);
  set.finger = slots[0].hash;
}

}  // namespace stepbox::worker::cpython
