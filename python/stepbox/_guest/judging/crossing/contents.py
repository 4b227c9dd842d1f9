"""Reading and replacing what a mutable object holds, with none of its own class's methods."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

from stepbox._guest.judging.crossing.classes import MUTABLE_BASES, base_among, is_dunder
from stepbox._worker import holds_items

Items = list[Any]


class Contents:
    """`read` gives a flat list, from which `write` makes another object hold the same.

    Those that hash their items are `is_keyed`, and are written when the items are complete.
    """

    def __init__(
        self,
        read: Callable[[Any], Items],
        write: Callable[[Any, Items], object],
        is_keyed: bool = False,
        holds: Callable[[Any, Items], bool] | None = None,
    ) -> None:
        self.read, self.write, self.is_keyed = read, write, is_keyed
        self.holds = holds or (lambda value, items: holds_items(read(value), items))


def pairs(items: Items) -> zip[tuple[Any, Any]]:
    half = len(items) // 2
    return zip(items[:half], items[half:], strict=True)


def _refill(base: Any, add: str) -> Callable[[Any, Items], None]:
    def write(container: object, items: Items) -> None:
        base.clear(container)
        getattr(base, add)(container, items)

    return write


def _mapping(base: Any) -> Contents:
    def write(mapping: object, items: Items) -> None:
        base.clear(mapping)
        for key, value in pairs(items):
            base.__setitem__(mapping, key, value)

    def read(mapping: Any) -> Items:
        if base is dict:
            return [*dict.keys(mapping), *dict.values(mapping)]
        keys = [*base.__iter__(mapping)]
        return keys + [dict.__getitem__(mapping, key) for key in keys]

    return Contents(read, write, True, holds_items if base is dict else None)


_DICT = _mapping(dict)
_FACTORY = vars(defaultdict)["default_factory"]


def _write_defaultdict(mapping: object, items: Items) -> None:
    _FACTORY.__set__(mapping, items[0])
    _DICT.write(mapping, items[1:])


_CONTAINERS: dict[type, Contents] = {
    list: Contents(list.copy, _refill(list, "extend"), holds=holds_items),
    deque: Contents(lambda each: [*deque.__iter__(each)], _refill(deque, "extend")),
    set: Contents(lambda each: [*set.__iter__(each)], _refill(set, "update"), True),
    bytearray: Contents(
        lambda each: [bytes(memoryview(each))],
        lambda each, items: bytearray.__setitem__(each, slice(None), items[0]),
        holds=lambda each, items: bytearray.__eq__(each, items[0]),
    ),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: Contents(
        lambda each: [_FACTORY.__get__(each), *_DICT.read(each)], _write_defaultdict, True
    ),
}


# The commonest two, whose record is only their name.
PLAIN = {list: _CONTAINERS[list], dict: _DICT}


def of_container(kind: type) -> Contents | None:
    base = base_among(kind, MUTABLE_BASES)
    return None if base is None else _CONTAINERS.get(base, _DICT)


def of_instance(
    kind: type, *, is_private_too: bool, check: Callable[[object, str, object], None]
) -> Contents:
    """Its attributes, and its items too if it is a container. `check` sees each that is written."""
    slots = {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    }
    has_dict, container = bool(kind.__dictoffset__), of_container(kind)

    def fields(instance: object) -> dict[str, Any]:
        found = dict(object.__getattribute__(instance, "__dict__")) if has_dict else {}
        for name, slot in slots.items():
            try:
                found[name] = slot.__get__(instance)
            except AttributeError:
                continue
        return {
            name: value
            for name, value in found.items()
            if name[:1] != "_" or (is_private_too and not is_dunder(name))
        }

    def read(instance: object) -> Items:
        found = fields(instance)
        items = [*found, *found.values()]
        return items if container is None else [len(items), *items, *container.read(instance)]

    def write(instance: object, items: Items) -> None:
        if container is not None:
            container.write(instance, items[1 + items[0] :])
            items = items[1 : 1 + items[0]]
        old, new = fields(instance), dict(pairs(items))
        own = object.__getattribute__(instance, "__dict__") if has_dict else {}
        for name in old.keys() - new.keys():
            slots[name].__delete__(instance) if name in slots else own.pop(name)
        for name, value in new.items():
            if type(name) is not str or is_dunder(name) or (name[:1] == "_" and not is_private_too):
                raise ValueError("an attribute has a name that is not shared")
            if name not in old or old[name] is not value:
                check(instance, name, value)
                slots[name].__set__(instance, value) if name in slots else own.update({name: value})

    return Contents(read, write, container is not None and container.is_keyed)


def overwrite(target: Any, value: Any) -> None:
    """Make an array, a table or an image hold what another of its class holds."""
    if type(value) is not type(target):
        raise ValueError("a value has changed its class")
    package = type(target).__module__.partition(".")[0]
    if package == "pandas":
        type(target).__init__(target, value)
        target.attrs = value.attrs
    elif package == "PIL":
        vars(target).update(vars(value))
    elif (target.shape, target.dtype) == (value.shape, value.dtype):
        target[...] = value
    else:
        raise ValueError("the shape or the dtype of an array was changed in place")
