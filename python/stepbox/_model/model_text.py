"""Parts of str(result), the text for a model. src/api/result.cpp has the C++ API's."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from stepbox._model.outputs import OutputNote

_MOST_FILES_NAMED = 20
# More than the marker in a stream that the engine has cut, which is not to be cut again for that.
_SLACK = 1000


def in_order(stdout: str, notes: Sequence[OutputNote]) -> Iterator[str | int]:
    """The index of each output, and between them the pieces of stdout."""
    start = 0
    for index, note in enumerate(notes):
        if piece := stdout[start : note.position]:
            yield piece
            start = note.position
        yield index
    if piece := stdout[start:]:
        yield piece


def with_displayed(stdout: str, notes: Sequence[OutputNote]) -> str:
    """With the text of each output in its place. The last value is not among them."""
    parts: list[str] = []
    for piece in in_order(stdout, notes):
        if isinstance(piece, str):
            parts.append(piece)
        elif (note := notes[piece]).text and not note.is_last_value:
            is_in_line = bool(parts) and not parts[-1].endswith("\n")
            parts.append("\n" * is_in_line + note.text.removesuffix("\n") + "\n")
    return "".join(parts)


def within(limit: int | None, first: str, second: str) -> list[str]:
    """Two texts that share `limit` characters. Each may have half, and what the other leaves."""
    if limit is None or len(first) + len(second) <= limit + _SLACK:
        return [first, second]
    return [
        _cut(text, max(limit // 2, limit - len(other)))
        for text, other in ((first, second), (second, first))
    ]


def _cut(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    head, tail = text[: room - room // 2], text[len(text) - room // 2 :]
    return f"{head}\n[... cut here: a step shows {room:,} characters of this ...]\n{tail}"


def last_value_text(notes: Sequence[OutputNote]) -> str:
    """Empty unless the last value's output says more than its repr."""
    return "\n".join(note.text for note in notes if note.is_last_value and note.text)


def count_images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def files_text(files: Sequence[tuple[str, str, int]]) -> str:
    """The files that the step made, changed and deleted, each as (path, change, size)."""
    groups: dict[str, list[str]] = {}
    for path, change, size in files[:_MOST_FILES_NAMED]:
        is_plain = path.isprintable() and not {",", ";", "]"} & set(path)
        name = path if is_plain else repr(path)
        name = name if len(name) <= 300 else f"{name[:100]}...{name[-100:]}"
        name += "" if change == "deleted" else f" ({_size(size)})"
        groups.setdefault(change, []).append(name)
    listed = [f"{change}: {', '.join(names)}" for change, names in sorted(groups.items())]
    if (rest := len(files) - _MOST_FILES_NAMED) > 0:
        listed.append(f"and {rest:,} more")
    return f"[Files {'; '.join(listed)}]" if listed else ""
