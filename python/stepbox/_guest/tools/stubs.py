"""The functions that stand for the host's tools."""

from __future__ import annotations

import builtins
import sys

from stepbox._guest.tools.queries import call_and_answer

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Callable
    from typing import Any

    from stepbox._guest.values.handles import Handle


class _Text:
    """A default or an annotation that stayed in the host. It prints as it does there."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _default(text: str) -> object:
    from ast import literal_eval

    try:
        return _Text(text) if text == "..." else literal_eval(text)
    except (ValueError, SyntaxError):
        return _Text(text)


def _annotation(text: str) -> object:
    found = getattr(builtins, text, text)
    return found if found is None or isinstance(found, type) else _Text(text)


def signature_of(description: dict[str, Any]) -> inspect.Signature:
    from inspect import Parameter, Signature

    parameters = [
        Parameter(
            name,
            kind,
            default=Parameter.empty if default is None else _default(default),
            annotation=Parameter.empty if annotation is None else _annotation(annotation),
        )
        for name, kind, default, annotation in description["parameters"]
    ]
    returns = description["returns"]
    return Signature(
        parameters, return_annotation=Signature.empty if returns is None else _annotation(returns)
    )


def _blocking(name: str) -> Callable[..., Any]:
    def tool(*args: Any, **kwargs: Any) -> Any:
        return call_and_answer(name, args, kwargs)

    return tool


def awaitable_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], held: object) -> Any:
    from stepbox._guest.tools.async_calls import call

    coroutine: Any = call(name, args, kwargs, held)
    coroutine.__qualname__ = name  # For the warning if it is never awaited.
    return coroutine


def _general(name: str, is_async: bool, receiver: Handle | None) -> Callable[..., Any]:
    def tool(*args: Any, **kwargs: Any) -> Any:
        if receiver is not None:
            args = (receiver._number_, *args)
        if is_async:
            from stepbox._guest.tools.call_sites import is_awaited

            if is_awaited(sys._getframe().f_back):
                return awaitable_call(name, args, kwargs, receiver)
        return call_and_answer(name, args, kwargs)

    return tool


def make_stub(
    name: str, description: dict[str, Any], receiver: Handle | None = None
) -> Callable[..., Any]:
    """A tool, or with `receiver` a method, whose `name` is then "Class.method"."""
    is_plain = receiver is None and not description["is_async"]
    tool: Any = _blocking(name) if is_plain else _general(name, description["is_async"], receiver)
    tool.__name__, tool.__qualname__ = name.rpartition(".")[2], name
    tool.__module__ = "__main__"
    tool.__doc__ = description["doc"]
    tool.__annotations__ = {}
    if "parameters" in description:
        signature = tool.__signature__ = signature_of(description)
        annotations = {name: each.annotation for name, each in signature.parameters.items()}
        annotations["return"] = signature.return_annotation
        tool.__annotations__ = {
            name: each for name, each in annotations.items() if each is not signature.empty
        }
    return tool  # type: ignore[no-any-return]
