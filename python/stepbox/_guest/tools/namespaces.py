"""A namespace of the host's functions, and the `help` that knows them.

Nothing is kept of the members. They may change, and a step that runs again after a pause must make
the same calls in any worker.
"""

from __future__ import annotations

import os
import sys
from inspect import Signature
from typing import Any

from stepbox._guest.tools.call_sites import is_awaited
from stepbox._guest.tools.queries import call_and_answer
from stepbox._guest.tools.stubs import awaitable_call, signature_of

# Once it is imported, a result has the class itself, and no stand-in that lacks its methods.
from stepbox._values import attachment  # noqa: F401


class Member:
    def __init__(self, namespace: str, name: str) -> None:
        self.__name__, self.__qualname__ = name, f"{namespace}.{name}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_awaited(sys._getframe().f_back):
            return awaitable_call(self.__qualname__, (None, *args), kwargs, None)
        return call_and_answer(self.__qualname__, (None, *args), kwargs)

    def _description(self) -> Any:
        namespace, _, name = self.__qualname__.partition(".")
        return call_and_answer(f"{namespace}.__describe__", (None, name), {})

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return self._description()["doc"]

    @property
    def __signature__(self) -> Signature:
        return signature_of(self._description())

    def __repr__(self) -> str:
        return f"<function {self.__qualname__}>"


class Namespace:
    """Functions that run in the host. help() lists them."""

    __slots__ = ("_name_",)

    def __init__(self, name: str) -> None:
        self._name_ = name

    def __getattr__(self, name: str) -> Member:
        # Python and libraries look for such names on any object.
        if name.startswith("_") and name.endswith("_"):
            raise AttributeError(name)
        return Member(self._name_, name)

    def __dir__(self) -> Any:
        return call_and_answer(f"{self._name_}.__describe__", (None, None), {})

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Namespace, (self._name_,)

    def __repr__(self) -> str:
        return f"<namespace {self._name_}: help({self._name_}) lists its functions>"


def name_of(thing: object, installed: dict[str, object]) -> str | None:
    """The name under which the host knows a tool, a namespace or a member, or a name of one."""
    tools = {name: each for name, each in installed.items() if not isinstance(each, type)}
    if type(thing) is Member:
        return thing.__qualname__
    if type(thing) is Namespace:
        return thing._name_
    if type(thing) is str:
        return thing if thing.partition(".")[0] in tools else None
    return next((name for name, each in tools.items() if each is thing), None)


def first_readable(paths: list[str]) -> str | None:
    """The kernel is asked, since no list of the policy's paths would be exact."""
    for path in paths:
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            continue
        return path
    return None
