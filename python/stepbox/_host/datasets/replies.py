"""Finding the code in a model's reply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Completion: TypeAlias = str | Sequence[Mapping[str, Any]]

_PYTHON = ("python", "python3", "py", "py3")
# Unlike in CommonMark, a fence that names Python may follow text, as in "</think>```python".
_OPENING = re.compile(r"( *)(`{3,}|~{3,})[ \t]*([^\s`]*)[^`]*")
_AFTER_TEXT = re.compile(r"(?<!`)()(```)(python3?|py3?)\s*$", re.IGNORECASE)
_LONGEST_FENCE_LINE = 200


class _Block(NamedTuple):
    language: str
    code: str
    before: str | None = None
    """The text before it, if it is never closed."""


def code_of(completion: Completion) -> str:
    """The last Python block of a reply, or of the last of a list of messages.

    Without such a block it is the last block that names no language, or else the whole text.
    """
    text = _text_of(completion)
    blocks = list(_blocks(text))
    if named := [block for block in blocks if block.language in _PYTHON]:
        return named[-1].code
    unnamed = [block for block in blocks if not block.language]
    if closed := [block for block in unnamed if block.before is None]:
        return closed[-1].code
    if unnamed:  # A lone fence after code closes a block that the prompt has opened.
        before = unnamed[0].before or ""
        return before if before.strip() else unnamed[0].code
    return text


def _text_of(completion: Any) -> str:
    match completion:
        case str():
            return completion
        case [*_, {"content": str(text)}]:
            return text
        case [*_, {"content": [*parts]}]:
            return "".join(part.get("text") or "" for part in parts)
        case [*_, {"role": _}]:  # It has only called a tool.
            return ""
    raise TypeError(f"a reply must be text or a list of messages, not {completion!r:.80}")


def _blocks(text: str) -> Iterator[_Block]:
    lines = iter(re.findall(r"[^\n]*\n|[^\n]+", text))
    outside: list[str] = []
    is_in_docstring = False
    for line in lines:
        opening = None if is_in_docstring else _opening(line)
        if opening is None:
            outside.append(line)
            is_in_docstring ^= line.startswith((" ", "\t")) and line.count('"""') % 2 == 1
            continue
        indent, fence, language = len(opening[1]), opening[2], opening[3].lower()
        # An end tag may follow, as in "```</answer>". A fence that is indented more is the code's.
        closing = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*(</\w+>\s*)*")
        code: list[str] = []
        for inner in lines:
            if closing.fullmatch(inner):
                yield _Block(language, "".join(code))
                break
            code.append(inner[min(indent, len(inner) - len(inner.lstrip(" "))) :])
        else:
            # Some models put the closing fence straight after their last line.
            yield _Block(language, "".join(code).rstrip().removesuffix(fence), "".join(outside))


def _opening(line: str) -> re.Match[str] | None:
    at_start = len(line) <= _LONGEST_FENCE_LINE and _OPENING.fullmatch(line)
    return at_start or _AFTER_TEXT.search(line[-_LONGEST_FENCE_LINE:])
