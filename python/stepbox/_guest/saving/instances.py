"""Pickles the exceptions and instances that pickle alone would change."""

from __future__ import annotations

import copyreg
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from stepbox._guest.saving import rebuild
from stepbox._guest.saving.calls import Reducer, Remark, is_constant
from stepbox._guest.saving.rebuild import is_heap_type

_BASES = (dict, list, set, frozenset, tuple, str, bytes, bytearray, int, float, complex)
_BASES += (Counter, OrderedDict, defaultdict, deque)  # type: ignore[assignment]
_NATIVE = (types.BuiltinFunctionType, types.WrapperDescriptorType)
_PICKLING = (
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__"),
)
_CALLED_BY_PICKLE = ("__new__", "__getattr__", "__getattribute__", "__hash__")
_NO_SLOTS = ("__dict__", "__weakref__")
# Plain pickle leaves out the object that lacked an attribute, too.
_SKIPPED_FIELDS = {(AttributeError, "obj")}


def reducer_for(kind: Any) -> Reducer | None:
    """None for a class that says how it is pickled, or that has native state of its own."""
    base = next((each for each in kind.__mro__ if each in _BASES), object)
    added = [each for each in kind.__mro__ if each not in base.__mro__]
    members = {name: member for each in reversed(added) for name, member in vars(each).items()}
    is_native = not all(map(is_heap_type, added)) or any(
        type(vars(each).get(name)) in _NATIVE for each in added for name in ("__new__", "__init__")
    )
    if (
        is_native
        or not added
        or kind in copyreg.dispatch_table
        or not members.keys().isdisjoint(_PICKLING)
    ):
        return None
    has_slots = bool(copyreg._slotnames(kind))  # type: ignore[attr-defined]
    is_called = any(members.get(name) is not None for name in _CALLED_BY_PICKLE)
    if base is object and not is_called and not (has_slots and "__setattr__" in members):
        return _reduce_simple if kind.__dictoffset__ else None
    # A library's class is imported afresh, and may count on its __new__ being called.
    if kind.__module__ == "__main__" or (base is object and "__new__" not in members):
        return partial(_reduce_by_parts, base, type(members.get("__hash__")) is types.FunctionType)
    return None


def has_shared_dict(value: object) -> bool:
    """As after `self.__dict__ = self`, or `fields = vars(value)`."""
    return sys.getrefcount(vars(value)) > 2


def _reduce_simple(value: Any) -> Any:
    return _reduce_by_parts(object, False, value) if has_shared_dict(value) else NotImplemented


def _slots(value: object, classes: Iterable[type]) -> Iterator[tuple[type, str, object]]:
    for kind in classes:
        for name, member in vars(kind).items():
            if type(member) is types.MemberDescriptorType and name not in _NO_SLOTS:
                with suppress(AttributeError):  # It is empty.
                    yield kind, name, member.__get__(value)


def _reduce_by_parts(base: Any, is_hashed: bool, value: Any) -> Any:
    """So that loading calls none of its methods, which have had their effect already."""
    kind = type(value)
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    classes = [each for each in kind.__mro__ if each not in base.__mro__ or each is defaultdict]
    fields = {name: each for _, name, each in _slots(value, reversed(classes))}
    arguments: Any = ()
    contents: Any = None
    if issubclass(base, dict):
        keys = list(base.__iter__(value))
        contents = dict if base is Counter else base, keys, [dict.get(value, key) for key in keys]
    elif base in (list, set, bytearray, deque):
        most = (deque.maxlen.__get__(value),) if base is deque else ()
        contents = base, list(base.__iter__(value)), *most
    elif base is frozenset:
        arguments = (list(base.__iter__(value)),)
    elif base is not object:
        arguments = base.__getnewargs__(value)
    make: Any = rebuild.bare_instance, (kind, arguments)
    if is_hashed:  # In a cycle, a set takes it before its state is loaded. So constants go first.
        parts = fields, attributes or {}
        first = [{name: each for name, each in part.items() if is_constant(each)} for part in parts]
        make = rebuild.primed_instance, (kind, arguments, *first)
    return *make, (fields, attributes, contents), None, None, rebuild.fill_instance


def is_plain_exception(kind: Any) -> bool:
    """Whether it leaves its pickling to a built-in class."""
    if not issubclass(kind, BaseException) or kind in copyreg.dispatch_table:
        return False
    base = rebuild.built_in_base(kind)
    has_native_constructor = type(kind.__new__) is types.BuiltinFunctionType
    return (
        base.__module__ == "builtins"
        and (kind.__new__ is base.__new__ or not has_native_constructor)
        and all(
            getattr(kind, name) is getattr(base, name)
            for name in ("__reduce__", "__reduce_ex__", "__setstate__")
        )
    )


def reduce_exception(error: Any, can_pickle: Callable[[object], bool], remark: Remark) -> Any:
    """By its fields, since its __init__ need not take what has ended up in `args`."""
    fields: dict[str, Any] = {}
    if error.__traceback__ is not None:
        remark("hold exceptions that have lost their tracebacks")
    for name in ("__cause__", "__context__"):
        if (earlier := getattr(error, name)) is not None:
            if can_pickle(earlier):
                fields[name] = earlier
            else:
                remark("hold exceptions that have lost the exception before them")
    for kind, name, value in _slots(error, type(error).__mro__):
        # A built-in field that is unset reads as None, but does not print as that.
        if (kind, name) not in _SKIPPED_FIELDS and (value is not None or is_heap_type(kind)):
            fields[name] = value
    if isinstance(error, BlockingIOError) and hasattr(error, "characters_written"):
        fields["characters_written"] = error.characters_written
    is_group = isinstance(error, rebuild.built_ins.get("BaseExceptionGroup", ()))
    arguments = (fields.pop("message"), fields.pop("exceptions")) if is_group else ()
    state = fields | {"args": error.args}, vars(error), None
    return (
        rebuild.bare_instance,
        (type(error), arguments),
        state,
        None,
        None,
        rebuild.fill_instance,
    )
