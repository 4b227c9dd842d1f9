#include "values/keys.h"

#include <algorithm>

#include "sys/process.h"
#include "values/budget.h"

namespace stepbox::values {
namespace {

// Honest keys collide too: the powers of two have 61 hashes between them, and -1 has that of -2.
constexpr std::ptrdiff_t kMostWithOneHash = 512;
constexpr double kMostWork = 3e7;  // In comparisons of small keys: a few tenths of a second.

[[noreturn]] void refuse_collisions() {
  throw Refused(
      "too many keys of a dict or set have hashes that collide. Pass a list, or use strings as "
      "keys");
}

// Such an int is its own hash.
bool is_small_int(PyObject* key) {
  if (!PyLong_CheckExact(key)) return false;
  constexpr long long kBound = 1LL << 60;
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(key, &overflow);
  return overflow == 0 && value > -kBound && value < kBound;
}

// Some comparisons are quadratic: of two frozensets, or of a Decimal and an int.
double comparison_work(std::uint64_t size) {
  const double blocks = static_cast<double>(size) / 256;
  return 1 + 4 * blocks + blocks * blocks;
}

}  // namespace

void EqualHashes::add(PyObject* key, std::uint64_t size) {
  if (has_salted_hash(key) || is_small_int(key)) return;
  const Py_hash_t hash = PyObject_Hash(key);
  if (hash == -1) throw py::Error();
  keys_.push_back({hash, size});
}

void EqualHashes::check() {
  std::ranges::sort(keys_, {}, &Key::hash);
  for (auto first = keys_.begin(); first != keys_.end();) {
    auto last = first;
    double each_once = 0;
    for (; last != keys_.end() && last->hash == first->hash; ++last) {
      each_once += comparison_work(last->size);
    }
    work_ += each_once * static_cast<double>(last - first - 1) / 2;
    if (last - first > kMostWithOneHash || work_ > kMostWork) refuse_collisions();
    first = last;
  }
}

void InsertionClock::inserted(std::uint64_t key_size) {
  constexpr std::uint64_t kReadEvery = 16384;  // Reading the clock is a system call.
  constexpr std::chrono::nanoseconds kPerByte{40};
  unclocked_ += 32 + std::min(key_size, kReadEvery * kReadEvery);
  if (unclocked_ < kReadEvery) return;
  const std::chrono::nanoseconds now = sys::thread_cpu_time();
  if (started_.count() != 0) {
    allowance_ += kPerByte * static_cast<std::int64_t>(unclocked_) - (now - started_);
    if (allowance_.count() < 0) refuse_collisions();
  }
  started_ = now;
  unclocked_ = 0;
}

}  // namespace stepbox::values
