#include "worker/guards/int_size.h"

#include <array>

#include "sys/scope_exit.h"
#include "worker/check/estimate.h"
#include "worker/cpython/versions.h"
#include "worker/guards/hot_product.h"
#include "worker/guards/int_limit.h"

namespace stepbox::worker::guards {
namespace {

using check::IntOperation;
using FastFunction = PyObject*(PyObject*, PyObject* const*, Py_ssize_t);

constexpr std::uint64_t kAnySize = UINT64_MAX;

std::uint64_t limit = kAnySize;
PyNumberMethods plain_int;
PyCFunction plain_factorial = nullptr;
FastFunction* plain_perm = nullptr;
FastFunction* plain_comb = nullptr;

// An upper bound that costs one load.
std::uint64_t rough_bits(PyObject* number) { return cpython::digit_count(number) * PyLong_SHIFT; }

// The magnitude of a number that has at most one digit.
std::uint64_t only_digit(PyObject* number) {
  return rough_bits(number) == 0 ? 0 : cpython::lowest_digit(number);
}

[[gnu::always_inline]] inline bool plainly_fits(IntOperation operation, PyObject* left,
                                                PyObject* right) {
  if (operation == IntOperation::kProduct) return rough_bits(left) + rough_bits(right) <= limit;
  if (rough_bits(right) > PyLong_SHIFT) return false;
  const std::uint64_t amount = only_digit(right);
  return operation == IntOperation::kShift
             ? rough_bits(left) + amount <= limit
             : rough_bits(left) <= UINT32_MAX && rough_bits(left) * amount <= limit;
}

void require_fit(IntOperation operation, PyObject* left, PyObject* right) {
  require_bits(operation, check::estimate_bits(operation, left, right));
}

// Apart, so that small numbers pay for no stack frame.
template <class Compute>
[[gnu::noinline]] PyObject* estimated(PyObject* left, PyObject* right, IntOperation operation,
                                      Compute compute) {
  return py::entry_point([&] {
    if (limit != kAnySize) require_fit(operation, left, right);
    return py::Ref::own(compute(left, right));
  });
}

template <class Compute>
[[gnu::always_inline]] inline PyObject* guarded(IntOperation operation, PyObject* left,
                                                PyObject* right, Compute compute) {
  if (!PyLong_Check(left) || !PyLong_Check(right) || plainly_fits(operation, left, right)) {
    return compute(left, right);
  }
  return estimated(left, right, operation, compute);
}

PyObject* multiply(PyObject* left, PyObject* right) {
  return guarded(IntOperation::kProduct, left, right, plain_int.nb_multiply);
}

PyObject* shift(PyObject* left, PyObject* right) {
  return guarded(IntOperation::kShift, left, right, plain_int.nb_lshift);
}

PyObject* power(PyObject* base, PyObject* exponent, PyObject* modulus) {
  if (modulus != Py_None) return plain_int.nb_power(base, exponent, modulus);
  return guarded(IntOperation::kPower, base, exponent, [](PyObject* left, PyObject* right) {
    return plain_int.nb_power(left, right, Py_None);
  });
}

// Subclasses hold copies of the slots.
void wrap_slots(PyTypeObject* type) {
  PyNumberMethods& slots = *type->tp_as_number;
  if (slots.nb_multiply == plain_int.nb_multiply) slots.nb_multiply = multiply;
  if (slots.nb_lshift == plain_int.nb_lshift) slots.nb_lshift = shift;
  if (slots.nb_power == plain_int.nb_power) slots.nb_power = power;
  const py::Ref subclasses = py::Ref::own(
      PyObject_CallMethod(reinterpret_cast<PyObject*>(&PyType_Type), "__subclasses__", "O", type));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(subclasses.get()); ++i) {
    wrap_slots(reinterpret_cast<PyTypeObject*>(PyList_GET_ITEM(subclasses.get(), i)));
  }
}

// `int.__pow__` and its kin hold copies too, and new subclasses take theirs from these.
template <class Function>
void wrap_methods(std::initializer_list<const char*> names, Function* wrapper) {
  const py::Ref type = py::Ref::borrow(reinterpret_cast<PyObject*>(&PyLong_Type));
  for (const char* name : names) {
    reinterpret_cast<PyWrapperDescrObject*>(type.attribute(name).get())->d_wrapped =
        reinterpret_cast<void*>(wrapper);
  }
}

PyObject* factorial(PyObject* module, PyObject* n) {
  if (limit == kAnySize || PyIndex_Check(n) == 0) return plain_factorial(module, n);
  return py::entry_point([&] {
    const py::Ref number = py::Ref::own(PyNumber_Index(n));
    require_fit(IntOperation::kFactorial, number.get(), nullptr);
    return py::Ref::own(plain_factorial(module, number.get()));
  });
}

template <IntOperation Operation>
PyObject* selection(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
  constexpr bool kOrdered = Operation == IntOperation::kPerm;
  FastFunction* const plain = kOrdered ? plain_perm : plain_comb;
  if (kOrdered && (count == 1 || (count == 2 && arguments[1] == Py_None))) {
    return factorial(module, arguments[0]);
  }
  if (limit == kAnySize || count != 2) return plain(module, arguments, count);
  return py::entry_point([&] {
    const py::Ref n = py::Ref::own(PyNumber_Index(arguments[0]));
    const py::Ref k = py::Ref::own(PyNumber_Index(arguments[1]));
    // The result is below n to the k.
    if (!plainly_fits(IntOperation::kPower, n.get(), k.get()))
      require_fit(Operation, n.get(), k.get());
    // On the way to a result that fits, `math` may make a larger product. It keeps the GIL.
    const sys::ScopeExit restore([saved = std::exchange(limit, kAnySize)] { limit = saved; });
    return py::Ref::own(plain(module, std::array{n.get(), k.get()}.data(), 2));
  });
}

void wrap_math() {
  const py::Ref math = py::import("math");
  plain_factorial = wrap_builtin(math.attribute("factorial"), METH_O, factorial);
  plain_perm = wrap_builtin(math.attribute("perm"), METH_FASTCALL, selection<IntOperation::kPerm>);
  plain_comb = wrap_builtin(math.attribute("comb"), METH_FASTCALL, selection<IntOperation::kComb>);
}

}  // namespace

void install_int_size() {
  plain_int = *PyLong_Type.tp_as_number;
  wrap_slots(&PyLong_Type);
  wrap_methods({"__mul__", "__rmul__"}, multiply);
  wrap_methods({"__lshift__", "__rlshift__"}, shift);
  wrap_methods({"__pow__", "__rpow__"}, power);
  install_hot_product();
  wrap_math();
}

void limit_int_size(std::optional<std::uint64_t> bits) {
  limit = bits.value_or(kAnySize);
  limit_hot_products(bits);
}

}  // namespace stepbox::worker::guards
