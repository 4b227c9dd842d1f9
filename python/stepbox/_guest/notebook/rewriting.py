"""Makes Python of a cell that is not, line for line, so that every line number stays true."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepbox._guest.notebook import MAGIC

_LANGUAGE = r"(?i:i?python3?|py3?|tool_code)"
_FENCE = rf"(?:`{{3,}}|~{{3,}})[ \t]*{_LANGUAGE}?[ \t]*"
_FENCE_LINE = re.compile(rf"[ \t]*{_FENCE}")
# A fence on a line of its own, or backticks with the code right after them.
_OPENING = re.compile(
    rf"(\s*)(?:{_FENCE}(?=\n)|(?!```\w*[ \t]*\n)`+(?!`)(?:{_LANGUAGE}[ \t]+(?=\w))?)"
)
# What decides where a statement ends. A string that is not closed is left to the parser.
_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n | [\n()\[\]{}]
    | "{3}(?:[^\\]|\\.)*?(?:"{3}|\Z) | '{3}(?:[^\\]|\\.)*?(?:'{3}|\Z)
    | "(?:[^"\\\n]|\\.)*"? | '(?:[^'\\\n]|\\.)*'?""",
    re.VERBOSE | re.DOTALL,
)
_MAGIC_START = re.compile(
    r"""(?P<indent>[ \t]*)
    (?: (?P<target>[\w.*(\[][\w.*,()\[\]'" ]*=[ \t]*)? (?P<escape>!!?(?!=)|%%?(?=[A-Za-z_]))
      | (?P<help>\?{1,2}[\w.]+|[\w.]+\?{1,2})[ \t]*(?=\n|\Z) )""",
    re.VERBOSE,
)
_REST_OF_MAGIC = re.compile(r"(?:\\\n|[^\n])*")
# After these, the cell goes on as Python.
_AROUND_CELL = ("time", "capture")
# Guards apply to what the step's own frames compile, so a magic compiles through this function.
_CALL_AS_STEP = "lambda f, *a: f(*a)"


def rewrite(source: str, filename: str) -> tuple[str, str]:
    """The text that tracebacks quote, and the text to compile."""
    shown = _without_indent(_without_fence(source.replace("\r\n", "\n").replace("\r", "\n")))
    return shown, translate(shown, filename)


def _without_fence(source: str) -> str:
    opening = _OPENING.match(source)
    if opening is None:
        return source
    code = source[opening.end() :].rstrip()
    mark = source[opening.end(1)]
    return "\n" * opening[1].count("\n") + code.rstrip(mark)


def _without_indent(source: str) -> str:
    lines = source.split("\n")
    starts = [(number, text) for number, text, _ in _statements(source) if _is_code(text)]
    if not starts:
        return source
    first, text = starts[0]
    indent = text[: len(text) - len(text.lstrip(" \t"))]
    if text.lstrip().startswith("%%") or all(each.startswith(indent) for _, each in starts):
        return "\n".join(line.removeprefix(indent) for line in lines)
    lines[first] = lines[first].removeprefix(indent)
    return "\n".join(lines)


def _is_code(statement: str) -> bool:
    return statement.lstrip()[:1] not in ("", "#") and not _FENCE_LINE.fullmatch(statement)


def _statements(source: str) -> Iterator[tuple[int, str, re.Match[str] | None]]:
    """Each logical line: the index of its first line, its text, and its start if it is a magic."""
    start = number = 0
    while start <= len(source):
        magic = _MAGIC_START.match(source, start)
        rest = magic and _REST_OF_MAGIC.match(source, start)
        end = rest.end() if rest else _end_of_statement(source, start)
        yield number, source[start:end], magic
        number += source.count("\n", start, end) + 1
        start = end + 1


def _end_of_statement(source: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] == "\n" and depth <= 0:
            return token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(source)


def translate(source: str, filename: str) -> str:
    """Each magic becomes a call on its own line."""
    lines: list[str] = []
    is_first = True
    for number, text, magic in _statements(source):
        if magic is None:
            lines.append("" if _FENCE_LINE.fullmatch(text) else text)
            is_first = is_first and not _is_code(text)
            continue
        escape = magic["escape"]
        rest = text[len(magic[0]) :].replace("\\\n", " ").strip()
        name, _, arguments = rest.replace("\t", " ", 1).partition(" ")
        if magic["help"]:
            name, arguments = "pinfo2" if "??" in text else "pinfo", magic["help"].strip("?")
        elif escape[0] == "!":
            name, arguments = "!!" if magic["target"] or escape == "!!" else "!", rest
        body = None
        if escape == "%%":
            if not is_first or magic["target"]:
                message = f"the cell magic %%{name} must be the first line of the code"
                raise SyntaxError(message, (filename, number + 1, 1, text))
            body = source[magic.start() + len(text) + 1 :]
        else:
            is_first = False
        call = f"{MAGIC}({_CALL_AS_STEP}, {name!a}, {arguments.strip()!a}, {body!a})"
        # As wide as the line, so that a traceback marks no part of it.
        call = call[:-1].ljust(len(text.encode(errors="replace"))) + ")"
        lines.append(magic["indent"] + (magic["target"] or "") + call + "\n" * text.count("\n"))
        if body is not None and name not in _AROUND_CELL:
            break
    return "\n".join(lines)


def ends_with_semicolon(source: str) -> bool:
    """That is how a cell hides its last value."""
    code = _TOKEN.sub(lambda token: "" if token[0][0] == "#" else token[0], source)
    return code.rstrip().endswith(";")
