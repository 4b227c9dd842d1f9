"""The steps' source, for tracebacks, warnings and inspect.getsource."""

from __future__ import annotations

from builtins import len  # Every step needs it, and the code may replace the built-in.

from stepbox._guest.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ENTRY_SIZE = 500
_LEAST_SWEEP = 1 << 20
_MOST_RELEASED = 10_000  # In one message.

_sources: dict[str, str] = {}
_code: dict[str, list[Callable[[], object]]] = {}
_size_at_sweep = _size_since_sweep = 0
# linecache's own dictionary, once that is loaded.
_line_cache: dict[str, Any] | None = None


def _split(source: str) -> list[str]:
    # Not splitlines, which also splits at characters that Python's parser does not.
    text = source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
    return [line + "\n" for line in text.split("\n")]


def add(filename: str, source: str) -> None:
    _sources[filename] = source
    if _line_cache is not None:
        # With no modification time, linecache never looks for the file.
        _line_cache[filename] = (len(source), None, _split(source), filename)


def drop(filename: str) -> None:
    _sources.pop(filename, None)
    if _line_cache is not None:
        _line_cache.pop(filename, None)


def keep(filename: str, code: list[Callable[[], object]]) -> list[int]:
    """Keep a step's source while any of the weak references `code` lives.

    Returns the numbers of earlier steps that have been let go. Those are looked for each time that
    the sources have doubled, so a step costs the same however many there are.
    """
    global _size_at_sweep, _size_since_sweep
    _code[filename] = code
    _size_since_sweep += len(text(filename)) + _ENTRY_SIZE
    if _size_since_sweep < _size_at_sweep + _LEAST_SWEEP:
        return []
    dead = {name for name, each in _code.items() if all(one() is None for one in each)}
    if any("class" in text(name) for name in dead):
        dead.difference_update(map(_defining_step, _own_classes()))
    released = [int(name[len("<step ") : -1]) for name in dead][:_MOST_RELEASED]
    for number in released:
        del _code[f"<step {number}>"]
        drop(f"<step {number}>")
    _size_at_sweep = sum(len(text(name)) + _ENTRY_SIZE for name in _code)
    _size_since_sweep = 0
    return released


def _own_classes() -> list[type]:
    """A class that has no methods has no code either, but `inspect` can still find its source."""
    found, pending = {}, [object]
    while pending:
        for kind in type.__subclasses__(pending.pop()):
            if id(kind) not in found:
                found[id(kind)] = kind
                pending.append(kind)
    namespace_of = type.__dict__["__dict__"].__get__  # No metaclass of the code's is asked.
    return [kind for kind in found.values() if namespace_of(kind).get("__module__") == "__main__"]


def is_step(filename: str) -> bool:
    return filename.startswith("<step ")


def restore(filename: str) -> None:
    """Undo a linecache.clearcache() for one step."""
    if _line_cache is not None and filename in _sources and filename not in _line_cache:
        add(filename, _sources[filename])


def text(filename: str) -> str:
    return _sources.get(filename, "")


def kept() -> dict[str, str]:
    return dict(_sources)


def latest() -> tuple[str, str]:
    """The file name and the text of the step that is running."""
    return next(reversed(_sources.items()))


def line(filename: str, number: int) -> str:
    lines = _split(text(filename))
    return lines[number - 1] if 0 < number <= len(lines) else ""


def quote(filename: str, number: int) -> str:
    """A traceback's entry for a line that did not run."""
    return f'  File "{filename}", line {number}\n    {line(filename, number).strip()[:300]}\n'


def is_except_clause(filename: str, number: int) -> bool:
    start = line(filename, number).lstrip()
    return start.startswith("except") and not start[:7].isidentifier()


def _share_with(linecache: Any) -> None:
    global _line_cache
    _line_cache = linecache.cache
    for filename, source in list(_sources.items()):
        add(filename, source)


def _defining_step(kind: type) -> str | None:
    import re

    definition = re.compile(rf"^\s*class\s+{re.escape(kind.__name__)}\b", re.MULTILINE)
    codes = [getattr(member, "__code__", None) for member in vars(kind).values()]
    of_methods = [code.co_filename for code in codes if code is not None]
    candidates = [*of_methods, *reversed(_sources)]
    return next((name for name in candidates if definition.search(text(name))), None)


def _teach_classes(inspect: Any) -> None:
    """inspect finds a class through its module's file, and __main__ has one for each step."""
    from functools import wraps

    original = inspect.getfile

    @wraps(original)
    def getfile(object: Any) -> Any:
        is_own_class = isinstance(object, type) and getattr(object, "__module__", "") == "__main__"
        return (is_own_class and _defining_step(object)) or original(object)

    inspect.getfile = getfile


when_imported("linecache", _share_with)
when_imported("inspect", _teach_classes)
