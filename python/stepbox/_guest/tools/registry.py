"""The host's tools and final_answer, as the code sees them."""

from __future__ import annotations

import builtins

from stepbox import _worker
from stepbox._guest.tools.stubs import make_stub
from stepbox._guest.values.converter import GuestConverter
from stepbox._values.shapes import distinct_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn, TypeVar

    T = TypeVar("T")

converter = GuestConverter()
converter.holdings.bind = make_stub
# What `install` has put in the namespace: tools, and the classes that their signatures name.
_installed: dict[str, object] = {}
# The namespaces are built-ins too, so `del time` undoes an `import time` that has hidden one.
built_in_namespaces: dict[str, object] = {}


def install(namespace: dict[str, Any], descriptions: dict[str, Any]) -> None:
    """Replace the tools. A name that the code has since bound to something else is left alone."""
    tools = {name: _stub(name, description) for name, description in descriptions.items()}
    has_answer_tool = tools.pop("final_answer", None) is not None
    ending = _through_tool(descriptions["final_answer"]) if has_answer_tool else final_answer
    builtins.__dict__["final_answer"] = ending
    for name, old in _installed.items():
        if namespace.get(name) is old:
            del namespace[name]
    _installed.clear()
    # Attaching a session may send the same tools again, which must not undo an `import time`.
    hiding = {name: namespace[name] for name in built_in_namespaces if name in namespace}
    while built_in_namespaces:
        builtins.__dict__.pop(built_in_namespaces.popitem()[0], None)
    classes = [kind for each in descriptions.values() for kind in each.get("classes", ())]
    for kind, name in distinct_names(classes).items():
        if name not in namespace and not hasattr(builtins, name):
            _installed[name] = kind
    _installed.update(tools)
    namespace.update(_installed)
    for name, description in descriptions.items():
        if description.get("form") == "namespace" and not hasattr(builtins, name):
            builtins.__dict__[name] = built_in_namespaces[name] = tools[name]
            namespace[name] = hiding.get(name, tools[name])


def _stub(name: str, description: dict[str, Any]) -> object:
    if (form := description.get("form")) is None:
        return make_stub(name, description)
    from stepbox._guest.tools import namespaces

    if form == "namespace":
        return namespaces.Namespace(name)
    text_for = make_stub(name, description)

    def help(thing: object = "") -> None:
        """Prints all that is known of a function or a namespace, or of any other object."""
        is_general = type(thing) is str and not thing
        if (known := "" if is_general else namespaces.name_of(thing, _installed)) is None:
            return builtins.help(thing)
        print(text_for(known))

    help.__name__ = help.__qualname__ = name
    return help


def is_tool(name: object) -> bool:
    return name in _installed


def installed(name: str) -> object:
    return _installed[name]


def _through_tool(description: dict[str, Any]) -> Callable[..., NoReturn]:
    """The host keeps what its tool returns, as the answer."""
    tool = make_stub("final_answer", description | {"is_async": False})

    def end(*args: Any, **kwargs: Any) -> NoReturn:
        _worker.end_with_answer(_with_figures(tool, args, kwargs))

    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__dict__"):
        setattr(end, name, getattr(tool, name))
    return end


def final_answer(*args: Any, **kwargs: Any) -> NoReturn:
    """End the step with this value as the answer."""
    values = (*args, *kwargs.values())
    if len(values) != 1:
        raise TypeError(f"final_answer() takes exactly one value ({len(values)} given)")
    _with_figures(_worker.end_with_answer, values, {})


def _with_figures(take: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    """Only an answer that cannot be copied is searched for figures."""
    try:
        return take(*args, **kwargs)
    except TypeError:
        from stepbox._guest.display.answers import without_figures

        given = (args, kwargs)
        if (changed := without_figures(given)) is given:
            raise
    return take(*changed[0], **changed[1])


# Among the built-ins, so that it is there again once the code's own binding has been removed.
builtins.__dict__["final_answer"] = final_answer
