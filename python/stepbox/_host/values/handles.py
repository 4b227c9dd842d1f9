"""Host objects that the code holds by number."""

from __future__ import annotations

import _thread

from stepbox._values.formats import Inconsistent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import NoReturn


class Exposed:
    """An object, and the description of each method that the code may call."""

    __slots__ = ("methods", "target")

    def __init__(self, target: object, methods: dict[str, dict[str, object]]) -> None:
        self.target = target
        self.methods = methods

    @property
    def type_name(self) -> str:
        return type(self.target).__name__[:100]

    def __repr__(self) -> str:
        return f"expose(<{self.type_name}>, {list(self.methods)})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an exposed object cannot be inside an object that is pickled")


class Handles:
    """A session's handles. Any thread may use them.

    Each sending gets a new number, so that the code's release of one cannot race with another. An
    object is freed once no worker can hold it again: a rollback brings back what the code held
    before the step, and a reset what the host's variables hold.
    """

    def __init__(self) -> None:
        # The lock is reentrant, since freeing an object runs its finaliser.
        self._lock = _thread.RLock()
        self._entries: dict[int, Exposed] = {}
        self._numbers: dict[int, dict[int, None]] = {}  # The key is the id of the target.
        self._variables: dict[str, list[int]] = {}
        self._pinned: set[int] = set()  # The handles in the host's variables.
        self._released_in_step: set[int] = set()
        self._released_pinned: set[int] = set()
        self._next = 0
        self._first_of_step = 0
        self.lookups = 0  # Changes when a value with a handle in it is decoded.

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, exposed: Exposed) -> int:
        with self._lock:
            number = self._next
            self._next += 1
            self._insert(number, exposed)
            return number

    def get(self, number: object) -> Exposed | None:
        return self._entries.get(number) if type(number) is int else None

    def target(self, number: int) -> object:
        self.lookups += 1
        exposed = self._entries.get(number)
        if exposed is None:
            raise Inconsistent("the host no longer holds its object")
        return exposed.target

    def find(self, target: object) -> Exposed | None:
        """How `target` was last sent, if the code still holds it."""
        if id(target) not in self._numbers:
            return None
        with self._lock:
            numbers = self._numbers.get(id(target))
            return self._entries[next(reversed(numbers))] if numbers else None

    def pin(self, variables: Mapping[str, list[int]]) -> None:
        """These variables have been set, each with these handles in it."""
        with self._lock:
            for name, numbers in variables.items():
                replaced = self._variables.pop(name, [])
                self._pinned.difference_update(replaced)
                self.free(self._released_pinned.intersection(replaced))
                if numbers:
                    self._variables[name] = numbers
                    self._pinned.update(numbers)

    def of_variables(self) -> dict[str, list[int]]:
        """The handles in each of the host's variables."""
        with self._lock:
            return dict(self._variables)

    def begin_step(self) -> None:
        self._first_of_step = self._next
        self._released_in_step.clear()

    def made_in_step(self) -> range:
        return range(self._first_of_step, self._next)

    def release(self, numbers: Iterable[object]) -> None:
        """The code no longer holds these handles."""
        with self._lock:
            for number in numbers:
                if type(number) is not int or number not in self._entries:
                    continue
                if number >= self._first_of_step:
                    self.free([number])
                else:
                    self._released_in_step.add(number)

    def keep_step(self) -> None:
        with self._lock:
            self._released_pinned |= self._released_in_step & self._pinned
            self.free(self._released_in_step - self._pinned)

    def undo_step(self) -> None:
        with self._lock:
            self.free(self.made_in_step())

    def reset(self) -> None:
        with self._lock:
            self._released_pinned.clear()
            self.free(self._entries.keys() - self._pinned)

    def copy(self) -> Handles:
        other = Handles()
        other.go_back_to(self)
        return other

    def go_back_to(self, other: Handles) -> None:
        """Hold what `other` does. Numbers that have been given since are not given again."""
        with self._lock, other._lock:
            self.clear()
            self._variables, self._pinned = {}, set()
            for number, exposed in other._entries.items():
                self._insert(number, exposed)
            self.pin(other._variables)
            self._released_pinned = set(other._released_pinned)
            self._next = max(self._next, other._next)

    def clear(self) -> None:
        with self._lock:
            self.free(list(self._entries))

    def free(self, numbers: Iterable[int]) -> None:
        with self._lock:
            for number in numbers:
                self._released_pinned.discard(number)
                if (exposed := self._entries.pop(number, None)) is not None:
                    of_target = self._numbers[id(exposed.target)]
                    del of_target[number]
                    if not of_target:
                        del self._numbers[id(exposed.target)]

    def _insert(self, number: int, exposed: Exposed) -> None:
        self._entries[number] = exposed
        self._numbers.setdefault(id(exposed.target), {})[number] = None
