"""The host's side of the conversion."""

from __future__ import annotations

import _thread
import os
import sys

from stepbox._host.values.handles import Exposed, Handles
from stepbox._values.converter import Converter
from stepbox._values.formats import Format, Reduced, Uncopyable, named, require
from stepbox._values.opaque import Opaque
from stepbox._values.record import Record
from stepbox._values.shapes import shape_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_VIEWS: tuple[type[Iterable[object]], ...] = (type({}.keys()), type({}.values()), type({}.items()))


def _is_url(kind: type) -> bool:
    """Whether it is a URL class of pydantic's, which a model makes again from the text."""
    is_pydantics = str(kind.__module__).startswith(("pydantic.", "pydantic_core"))
    return is_pydantics and hasattr(kind, "unicode_string")


def _as_dict(value: Any) -> dict[str, object] | None:
    """A row of sqlite3, unless two of its columns have one name."""
    if type(value) is not getattr(sys.modules.get("sqlite3"), "Row", None):
        return None
    columns = dict(zip(value.keys(), value, strict=True))
    return columns if len(columns) == len(value) else None


class Classes:
    """The classes that the host has sent. The worker can name only these, and only by number."""

    def __init__(self, known: list[type]) -> None:
        self.known = known
        self._numbers = {kind: number for number, kind in enumerate(known)}
        self._lock = _thread.allocate_lock()

    def number(self, kind: type) -> int:
        with self._lock:
            if kind not in self._numbers:
                self._numbers[kind] = len(self.known)
                self.known.append(kind)
            return self._numbers[kind]

    def rebuild(self, number: int, state: Any) -> object:
        from stepbox._host.values import classes as host_classes

        require(0 <= number < len(self.known), "the host never sent its class")
        return host_classes.rebuild(self.known[number], state)

    def weigh(self, number: Any, state: Any) -> int:
        from stepbox._host.values import classes as host_classes

        received = type(number) is int and 0 <= number < len(self.known)
        return host_classes.weigh(self.known[number], state) if received else 0


class HostConverter(Converter):
    """A session's converter. It pickles a variable that has no format of its own."""

    def __init__(self, classes: Classes | None = None, handles: Handles | None = None) -> None:
        self.classes = classes or Classes([])
        self.handles = Handles() if handles is None else handles
        self.sent: list[int] = []  # The numbers of the handles in what it has converted.
        self.text: str | None = None  # How the last value prints, if the worker has said so.
        super().__init__(
            {
                "instance": Format(self.classes.rebuild, int, object, weight=self.classes.weigh),
                "handle": Format(self.handles.target, int),
                "shown": Format(self._keep_text, object, str),
            }
        )

    def _keep_text(self, value: object, text: str) -> object:
        self.text = text
        return value

    def for_results(self) -> HostConverter:
        """The same session's converter for what tools return, which makes handles instead."""
        return _ResultConverter(self.classes, self.handles)

    def for_showing(self) -> Converter:
        """Decodes a value as the code saw it: a host object's own repr may show its keys."""
        return Converter(
            {
                "instance": Format(self._shown_instance, int, object),
                "handle": Format(self._shown_handle, int),
                "shown": Format(lambda value, text: value, object, str),
            }
        )

    def _shown_handle(self, number: int) -> Opaque:
        name = type(self.handles.target(number)).__name__
        return Opaque(name, f"<handle to {name}>")

    def _shown_instance(self, number: int, state: Any) -> object:
        """The class's validators are skipped: they have run once, and would refuse an Opaque."""
        kind = self.classes.known[number]
        shape = shape_of(kind)
        if shape == "enum":
            return self.classes.rebuild(number, state)
        if shape == "tuple":
            return tuple.__new__(kind, state)
        return Record(kind.__name__, **(state[0] if shape == "model" else state))

    def fork(self) -> HostConverter:
        return HostConverter(Classes(list(self.classes.known)), self.handles.copy())

    def reduce(self, value: Any, room: int) -> Reduced:
        kind = type(value)
        exposed = value if kind is Exposed else self.handles.find(value)
        if exposed is not None:
            return self._handle(exposed)
        if isinstance(value, type) and shape_of(value):
            from stepbox._host.values import classes as host_classes

            return named("class", self.classes.number(value), host_classes.describe(value))
        if shape := shape_of(kind):
            from stepbox._host.values import classes as host_classes

            return named("instance", kind, host_classes.state_of(value, shape))
        if isinstance(value, _VIEWS):
            return None, list(value)
        if (row := _as_dict(value)) is not None:
            return None, row
        if kind is os.stat_result:  # Most of its fields are not among its items.
            return self._pickled(value)
        if _is_url(kind):
            return None, str(value)
        try:
            return super().reduce(value, room)
        except Uncopyable:
            return self._without_format(value)

    def _without_format(self, value: object) -> Reduced:
        return self._pickled(value)

    def _pickled(self, value: object) -> Reduced:
        from stepbox._host.values import pickling

        try:
            return named("pickle", pickling.pickled(value))
        except Uncopyable as error:
            raise TypeError(str(error)) from None

    def _handle(self, exposed: Exposed) -> Reduced:
        # The hash is salted, so the code can compare handles without learning a host's address.
        identity = hash(str(id(exposed.target)))
        number = self._number(exposed)
        return named("handle", number, identity, exposed.type_name, exposed.methods)

    def _number(self, exposed: Exposed) -> int:
        self.sent.append(self.handles.add(exposed))
        return self.sent[-1]


class _ResultConverter(HostConverter):
    def _without_format(self, value: object) -> Reduced:
        from stepbox._host.values import pickling

        if pickling.is_data(value):
            try:
                return self._pickled(value)
            except TypeError:
                pass
        return self._handle(Exposed(value, {}))

    def _number(self, exposed: Exposed) -> int:
        return self.handles.add(exposed)
