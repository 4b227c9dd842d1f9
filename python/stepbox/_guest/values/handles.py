"""The code's end of a handle."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# No host gives this number out.
NO_OBJECT = 2**40 - 1


class Holdings:
    """The handles that one worker holds."""

    def __init__(self) -> None:
        # Since the host was last told. The engine takes them from this very list.
        self.released: list[int] = []
        # Counts the hosts. Each numbers its handles from 0, so an earlier one's name nothing.
        self.host = 0
        # Makes a method's stub from its full name, its description and its handle.
        self.bind: Callable[[str, Any, Handle], object] | None = None

    def make(self, number: int, identity: int, type_name: str, methods: dict[str, Any]) -> Handle:
        kind = _IteratorHandle if "__next__" in methods else Handle
        return kind(self, number, identity, type_name, methods)


class Handle:
    """An object that stays in the host. Pass it to a tool."""

    # Named so as not to hide an exposed method.
    __slots__ = ("_given_", "_holdings_", "_host_", "_identity_", "_methods_", "_type_name_")

    def __init__(
        self, holdings: Holdings, number: int, identity: int, name: str, methods: dict[str, Any]
    ) -> None:
        self._holdings_ = holdings
        self._host_, self._given_ = holdings.host, number
        self._identity_ = identity
        self._type_name_ = name
        self._methods_ = methods

    @property
    def _number_(self) -> int:
        return self._given_ if self._host_ == self._holdings_.host else NO_OBJECT

    def __del__(self) -> None:
        self._holdings_.released.append(self._number_)

    def __getattr__(self, name: str) -> Any:
        if name in self._methods_ and self._holdings_.bind is not None:
            return self._holdings_.bind(f"{self._type_name_}.{name}", self._methods_[name], self)
        raise AttributeError(f"{self!r} has no attribute {name!r}. {self._advice_()}")

    def _advice_(self) -> str:
        if self._methods_:
            return f"You can call only its methods {', '.join(self._methods_)}"
        return (
            "Its object stays in the host: you can only pass it to a tool. The operator can have "
            "the tool return plain data, or stepbox.expose(obj, methods)"
        )

    def _special_(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in self._methods_:
            raise TypeError(f"{self!r} does not support {name}. {self._advice_()}")
        return self.__getattr__(name)(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._special_("__call__", *args, **kwargs)

    def __getitem__(self, key: object) -> Any:
        return self._special_("__getitem__", key)

    def __setitem__(self, key: object, value: object) -> None:
        self._special_("__setitem__", key, value)

    def __contains__(self, key: object) -> Any:
        return self._special_("__contains__", key)

    def __len__(self) -> Any:
        return self._special_("__len__")

    def __iter__(self) -> Any:
        if "__iter__" not in self._methods_ and {"__getitem__", "__len__"} <= set(self._methods_):
            return (self[position] for position in range(len(self)))
        return iter(self._special_("__iter__"))

    def __enter__(self) -> Any:
        return self._special_("__enter__")

    def __exit__(self, kind: type | None, error: object, traceback: object) -> Any:
        """The host's method learns only whether the block failed, and by which type."""
        return self._special_("__exit__", kind and kind.__name__)

    def __bool__(self) -> bool:
        return True

    def __dir__(self) -> list[str]:
        return list(self._methods_)

    def __repr__(self) -> str:
        return f"<handle to {self._type_name_}>"

    def __eq__(self, other: object) -> bool:
        return self._identity_ == other._identity_ if isinstance(other, Handle) else NotImplemented

    def __hash__(self) -> int:
        return self._identity_

    def __copy__(self) -> Handle:
        return self

    def __deepcopy__(self, memo: object) -> Handle:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled. {self._advice_()}")


class _IteratorHandle(Handle):
    """A class apart, since libraries take whatever has __next__ for an iterator."""

    __slots__ = ()

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self._special_("__next__")
