"""The worker's side of the conversion."""

from __future__ import annotations

from stepbox._guest.values.handles import Handle, Holdings
from stepbox._values.converter import Converter, have_formats, package_of
from stepbox._values.formats import Format, Inconsistent, Reduced, Uncopyable, named
from stepbox._values.opaque import Opaque
from stepbox._values.presentation import Shown, has_display_options
from stepbox._values.preview import preview
from stepbox._values.shapes import fields_of, shape_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _unpickle(data: bytes) -> object:
    import pickle

    try:
        return pickle.loads(data)
    except Exception as error:
        raise Inconsistent(f"{type(error).__name__}: {error}", "the value") from None


def _instance(kind: type, state: Any) -> object:
    from stepbox._guest.values import classes as guest_classes

    return guest_classes.instance(kind, state)


class GuestConverter(Converter):
    """One for each worker."""

    def __init__(self) -> None:
        self.holdings = Holdings()
        # By the host's number: each class, and the description that it was made from.
        self._classes: dict[int, tuple[type, list[Any]]] = {}
        # Every class that a host has sent, by its module and name there.
        self._received: dict[tuple[str, str], dict[type, list[Any]]] = {}
        self._unnumbered: set[tuple[str, str]] = set()
        self._numbers: dict[type, int] = {}
        self._numbers_by_name: dict[tuple[str, str], int] = {}
        self._packages: set[str] = set()  # Of the types converted since with_own_text last ran.
        super().__init__(
            {
                "class": Format(self._class, int, list),
                "instance": Format(_instance, type, object),
                "handle": Format(self.holdings.make, int, int, str, dict),
                "pickle": Format(_unpickle, bytes),
            }
        )

    def received_classes(self) -> list[type]:
        return [kind for kinds in self._received.values() for kind in kinds]

    def change_host(self, class_names: list[tuple[str, str]]) -> None:
        """Another host goes on with the session. These are the classes that it has numbered."""
        self.holdings.host += 1
        self._classes, self._numbers, self._numbers_by_name = {}, {}, {}
        self._unnumbered = set(self._received)
        for number, name in enumerate(class_names):
            if kinds := self._received.get(name):
                self._class(number, [*kinds.values()][-1])

    def opaque(self, value: object) -> Opaque:
        kind: Any = type(value)
        text = preview(value)
        if kind.__repr__ is object.__repr__:  # An address says less than any __str__.
            try:
                text = preview(str.__str__(str(value)))
            except (Exception, SystemExit):
                pass
        return Opaque(kind.__name__[:200], text)

    def with_own_text(self, value: object) -> Shown | None:
        """For a last value that has just been encoded, if its copy would print otherwise."""
        if not self._packages:
            return None
        packages, self._packages = self._packages - {"stepbox"}, set()
        if have_formats(packages) and not has_display_options(packages):
            return None
        return Shown(value, preview(value))

    def reduce(self, value: Any, room: int) -> Reduced:
        kind = type(value)
        if issubclass(kind, Handle):
            return named("handle", value._number_)
        if kind is Shown:
            return named("shown", value.value, value.text)
        shape = shape_of(kind)
        if shape and (number := self._number(kind)) is not None:
            from stepbox._guest.values import classes as guest_classes

            return named("instance", number, guest_classes.state_of(value, shape))
        self._packages.add(package_of(kind))
        if shape and shape != "tuple" and not isinstance(value, int | float | str):
            return named("record", kind.__name__, fields_of(value, shape))
        try:
            return super().reduce(value, room)
        except Uncopyable as error:
            return self._nearest(value, room, error)

    def _nearest(self, value: object, room: int, refusal: Uncopyable) -> Reduced:
        from stepbox._guest.values import nearest

        if (reduced := nearest.reduce(value, room)) is NotImplemented:
            raise TypeError(str(refusal)) from None
        self._packages.add(nearest.__name__)  # No package with formats: the copy prints otherwise.
        return reduced

    def _class(self, number: int, description: list[Any]) -> type:
        kind, known = self._classes.get(number, (object, None))
        # The reprs are for a default that does not equal itself.
        if known == description or (known and repr(known) == repr(description)):
            return kind
        from stepbox._guest.values import classes as guest_classes

        name = (description[1], description[2])
        namesakes = self._received.setdefault(name, {})
        # What an earlier host sent under this name now stands for this class.
        earlier = [*namesakes] if name in self._unnumbered else []
        self._unnumbered.discard(name)
        same = [each for each in earlier if namesakes[each] == description]
        kind = same[-1] if same else guest_classes.find_or_make(*description)
        self._classes[number], namesakes[kind] = (kind, description), description
        self._numbers |= dict.fromkeys([*earlier, kind], number)
        if name[0] != "__main__":  # The code may import the real one later.
            self._numbers_by_name[name] = number
        return kind

    def _number(self, kind: type) -> int | None:
        name = (kind.__module__, kind.__qualname__)
        return self._numbers.get(kind, self._numbers_by_name.get(name))
