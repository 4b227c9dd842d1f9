"""The executor's `state`: a view of the variables that live in the worker."""

from collections.abc import Iterator, Mapping, MutableMapping
from types import ModuleType
from typing import Any

from stepbox import Opaque, StepError
from stepbox._host.extension import Exposed
from stepbox.integrations.smolagents._callables import is_function, is_tool
from stepbox.integrations.smolagents._sandbox import Sandbox

BOOKKEEPING = ("__name__", "_print_outputs", "_operations_count")


def is_variable(name: object) -> bool:
    """smolagents takes any key, though the code can name only some."""
    is_name = isinstance(name, str) and name.isidentifier()
    return is_name and name != "final_answer" and name not in BOOKKEEPING


def list_variables(sandbox: Sandbox) -> dict[str, tuple[str, bool]]:
    """For each variable, its type's name and whether it is still the one that the host sent."""
    reply = sandbox.ask("survey")
    variables = {}
    for name, entry in reply.items() if isinstance(reply, dict) else ():
        match entry:
            case (str(type_name), bool(is_original)) if is_variable(name):
                variables[name] = (type_name, is_original and name in sandbox.copies)
    return variables


def read(sandbox: Sandbox, name: str, type_name: str, is_original: bool) -> Any:
    """A copy of a variable. If there can be none, the host's original or an Opaque."""
    original = sandbox.copies[name].value if is_original else None
    if isinstance(original, Exposed):
        return original
    try:
        return sandbox.ask("read", name)
    except StepError as failure:
        if failure.error.kind != "exception":
            raise
    return original if is_original else stand_in(type_name)


def stand_in(type_name: str) -> Opaque:
    return Opaque(type_name, f"<{type_name} that stays in the sandbox>")


class State(MutableMapping[str, Any]):
    """Reading copies a variable out of the worker, and writing copies one in."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        # What needs no worker: the bookkeeping, keys that are no names, and the host's functions.
        self.in_host: dict[str, Any] = {"__name__": "__main__"}

    def _list_variables(self) -> dict[str, tuple[str, bool]]:
        with self._sandbox.reading():
            return list_variables(self._sandbox)

    def __contains__(self, name: object) -> bool:
        return name in self.in_host or (is_variable(name) and name in self._list_variables())

    def __getitem__(self, name: str) -> Any:
        if name in self.in_host or not is_variable(name):
            return self.in_host[name]
        with self._sandbox.reading():
            return read(self._sandbox, name, *list_variables(self._sandbox)[name])

    def __setitem__(self, name: str, value: Any) -> None:
        with self._sandbox.turn():
            self.merge({name: value})

    def __delitem__(self, name: str) -> None:
        if name in self.in_host or name not in self:
            del self.in_host[name]
        else:
            with self._sandbox.turn():
                self._sandbox.delete([name])

    def __iter__(self) -> Iterator[str]:
        return iter({**self.in_host, **self._list_variables()})

    def __len__(self) -> int:
        return len({**self.in_host, **self._list_variables()})

    def __repr__(self) -> str:
        return "<the variables of a StepboxExecutor>"

    def clear(self) -> None:
        with self._sandbox.turn():
            self._sandbox.delete({*list_variables(self._sandbox), *self._sandbox.copies})
        self.in_host = {"__name__": "__main__"}

    def copy(self) -> dict[str, Any]:
        with self._sandbox.reading():
            entries = list_variables(self._sandbox).items()
            variables = {name: read(self._sandbox, name, *entry) for name, entry in entries}
        return {**variables, **self.in_host}

    def merge(self, values: Mapping[str, Any]) -> None:
        """`update`, for a caller who holds the turn."""
        copied = {name: value for name, value in values.items() if is_copied(name, value)}
        self._sandbox.send(copied)
        for name, value in values.items():
            if name in copied:
                self.in_host.pop(name, None)
            else:
                self.in_host[name] = value
                self._sandbox.copies.pop(name, None)

    def functions(self) -> dict[str, Any]:
        """The variables that are bound as tools are, not copied."""
        return {name: value for name, value in self.in_host.items() if is_variable(name)}


def is_copied(name: object, value: object) -> bool:
    is_code = is_function(value) or is_tool(value) or isinstance(value, ModuleType)
    return is_variable(name) and not is_code
