"""The caller's cases, checked before anything runs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias


class ScriptCase(NamedTuple):
    stdin: str | bytes
    expected: str | None
    setup: str


class CallCase(NamedTuple):
    path: str
    args: list[Any]
    kwargs: dict[str, Any]
    expected: object
    setup: str


class TestCase(NamedTuple):
    source: str
    names: list[str]
    setup: str


Case: TypeAlias = ScriptCase | CallCase | TestCase

# The fields that tell the kinds apart.
DECIDING_FIELDS = ("stdin", "stdout", "call", "test")
_FOR_ANY_KIND = ("id", "name", "setup")


def parse_cases(cases: Iterable[Mapping[str, Any]], has_checker: bool) -> list[Case]:
    """With a checker, a case need not say what it expects."""
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        raise TypeError(f"cases must be a list of dicts, not {type(cases).__name__}")
    parsed = []
    for number, case in enumerate(cases, 1):
        try:
            parsed.append(_parse(case, has_checker))
        except TypeError as fault:
            raise TypeError(f"case {number}: {fault}") from None
        except ValueError as fault:
            raise ValueError(f"case {number}: {fault}") from None
    if not parsed:
        raise ValueError("there must be at least one case")
    return parsed


def _parse(given: object, has_checker: bool) -> Case:
    if not isinstance(given, Mapping):
        raise TypeError(f"it must be a dict, not {type(given).__name__}")
    # Tables are exported with null for the columns that a row does not use.
    case = {name: value for name, value in given.items() if value is not None}
    setup = _field(case, "setup", (str,), "a string of code", "")
    if "test" in case:
        _allow(case, "test", "names")
        names = _field(case, "names", (list, tuple), "a list of names", ())
        if not all(isinstance(name, str) and name.isidentifier() for name in names):
            raise ValueError('"names" must hold Python identifiers')
        return TestCase(_field(case, "test", (str,), "a string of code"), list(names), setup)
    if "call" in case:
        _allow(case, "call", "args", "kwargs", "returns")
        path = _field(case, "call", (str,), "a function's name")
        if not all(part.isidentifier() for part in path.split(".")):
            raise ValueError(f'"call" must be like "add" or "Solution.add", not {path[:80]!r}')
        if "returns" not in given and not has_checker:
            raise ValueError('it has "call" but no "returns"')
        args = _field(case, "args", (list, tuple), "a list of arguments", ())
        kwargs = _field(case, "kwargs", (Mapping,), "a dict", {})
        if not all(isinstance(name, str) for name in kwargs):
            raise TypeError('the keys of "kwargs" must be strings')
        return CallCase(path, list(args), dict(kwargs), case.get("returns"), setup)
    if "stdout" not in case and not (has_checker and "stdin" in case):
        raise ValueError(f'it needs "stdout", "call" or "test". Its fields: {_listed(case)}')
    _allow(case, "stdin", "stdout")
    expected = _field(case, "stdout", (str, bytes), "text")
    if isinstance(expected, bytes):
        expected = expected.decode()
    stdin = _field(case, "stdin", (str, bytes), "text or bytes", "")
    return ScriptCase(stdin, expected, setup)


def _field(
    case: dict[Any, Any], name: str, types: tuple[type, ...], wanted: str, default: object = None
) -> Any:
    if name in case and not isinstance(case[name], types):
        raise TypeError(f'"{name}" must be {wanted}, not {type(case[name]).__name__}')
    return case.get(name, default)


def _allow(case: dict[Any, Any], *fields: str) -> None:
    if others := [name for name in case if name not in fields and name not in _FOR_ANY_KIND]:
        raise ValueError(f"a case of {_listed(fields)} cannot have {_listed(others)}")


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f'"{str(name)[:40]}"' for name in list(names)[:10]) or "none"
