"""Pickles the exceptions and plain instances that pickle alone would change."""

from __future__ import annotations

import copyreg
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepbox._guest.saving import rebuild
from stepbox._guest.saving.calls import Reduced, Remark, is_constant
from stepbox._guest.saving.rebuild import is_heap_type

# Plain pickle leaves out the object that lacked an attribute, too.
_SKIPPED_FIELDS = {(AttributeError, "obj")}


def is_plain(kind: Any) -> bool:
    """Whether pickle would save an instance's __dict__, and nothing else, as its state."""
    return (
        is_heap_type(kind)
        and kind.__dictoffset__ != 0
        and kind.__reduce__ is object.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and getattr(kind, "__getstate__", None) is getattr(object, "__getstate__", None)
        and not hasattr(kind, "__setstate__")
        and kind not in copyreg.dispatch_table
        and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
    )


def has_shared_dict(value: object) -> bool:
    """As after `self.__dict__ = self`, or `fields = vars(value)`."""
    return sys.getrefcount(vars(value)) > 2


def reduce_plain(value: Any) -> Any:
    if not has_shared_dict(value):
        return NotImplemented
    make, arguments, _, *items = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return make, arguments, vars(value), *items, rebuild.set_dict


def reduce_hashed(value: Any) -> Any:
    """In a cycle, a set takes the instance before its state is loaded. So constants go first."""
    constants = {name: each for name, each in vars(value).items() if is_constant(each)}
    if len(constants) == len(vars(value)):
        return reduce_plain(value)
    make, arguments, _, *items = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    primed = Reduced((make, arguments)), constants
    return rebuild.with_attributes, primed, vars(value), *items, rebuild.set_dict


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
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            if type(member) is types.MemberDescriptorType and (kind, name) not in _SKIPPED_FIELDS:
                with suppress(AttributeError):  # An empty slot.
                    value = member.__get__(error)
                    # A built-in field that is unset reads as None, but does not print as that.
                    if value is not None or is_heap_type(kind):
                        fields[name] = value
    if isinstance(error, BlockingIOError) and hasattr(error, "characters_written"):
        fields["characters_written"] = error.characters_written
    is_group = isinstance(error, rebuild.built_ins.get("BaseExceptionGroup", ()))
    arguments = (fields.pop("message"), fields.pop("exceptions")) if is_group else ()
    state = fields | {"args": error.args}, vars(error)
    return (
        rebuild.bare_exception,
        (type(error), arguments),
        state,
        None,
        None,
        rebuild.fill_exception,
    )
