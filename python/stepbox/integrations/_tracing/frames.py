"""The code's own stack frames, and what makes two failures the same fault.

Both come from text alone: the host does not give the code to its own parser, which can crash.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from stepbox import Error
from stepbox._host.extension import faults
from stepbox.events import Step

_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d{1,9})(?:, in (?P<function>.*))?')
_CONTINUATION = re.compile(r"[\s#)\]}]|$|(?:else|elif|except|finally)\b")
_DEFINITION = re.compile(r"(?:async\s+def|def|class)\s+(\w+)")
_GROUP_HEADER = "  + Exception Group Traceback"
_MOST_FRAMES = 100


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str


def step_file(step: Step) -> str:
    return f"<step {step.number}>"


def source_lines(code: str) -> list[str]:
    """As Python counts them. str.splitlines would also break at form feeds and the like."""
    return re.split(r"\r\n|\r|\n", code)


def frame_at(step: Step, line: int | None) -> list[Frame]:
    if not line:
        return []
    source = "".join(source_lines(step.code)[line - 1 : line]).strip()
    return [Frame(step_file(step), line, "<module>", source)]


def _last_stack(error: Error) -> list[str]:
    """The lines above the final message. A message may itself quote a traceback."""
    lines = error.traceback.split("\n")
    if any(line.startswith(_GROUP_HEADER) for line in lines):
        lines = [line[4:] if line.startswith("  | ") else line for line in lines]
    heading = error.message.partition("\n")[0][:100]
    if error.type:
        heading = f"{error.type}: {heading}" if heading else error.type
    ending = re.compile(r"(?:\S*\.)?" + re.escape(heading))
    ends = [index for index, line in enumerate(lines) if ending.match(line[:1000])]
    if not ends:
        return []
    start = ends[-1]
    while start and lines[start - 1].startswith("  ") and not lines[start - 1].startswith("  +"):
        start -= 1
    return lines[start : ends[-1]]


def frames_of(step: Step, error: Error) -> list[Frame]:
    """Outermost first."""
    lines = _last_stack(error)
    frames = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if found := _FRAME.fullmatch(line[:5000]):
            # The workspace's path differs in each session.
            file = faults.one_line(found["file"].rpartition("/")[2], 100)
            function = faults.name_of(found["function"] or "<module>")
            source = following.strip() if following.startswith("    ") else ""
            frames.append(Frame(file, int(found["line"]), function, source))
    if len(frames) > _MOST_FRAMES:
        frames[1 : 1 - _MOST_FRAMES] = []
    return frames or frame_at(step, error.line)


def _statement_around(code: str, number: int) -> str:
    """The top-level statement at a line, with the step's definitions of the names in it."""
    blocks: list[list[str]] = [[]]
    chosen = blocks[0]
    for index, line in enumerate(source_lines(code), 1):
        if not _CONTINUATION.match(line):
            blocks.append([])
        if line.strip() and not line.lstrip().startswith("#"):
            blocks[-1].append(line.strip())
        if index == number:
            chosen = blocks[-1]
    names = set(re.findall(r"\w+", " ".join(chosen)))
    used = [
        block
        for block in blocks
        if block and (found := _DEFINITION.match(block[0])) and found[1] in names
    ]
    return "\n".join(line for block in [*used, chosen] for line in block)


def fingerprint(step: Step, error: Error, frames: list[Frame]) -> list[str]:
    """The same in any session, at any step and line number. It holds only a digest of the code."""
    if not frames:
        place = step.code.strip()
    elif error.type or error.kind == "crash" or frames[0].file != step_file(step):
        place = f"{frames[-1].function}\n{frames[-1].source}"
    else:
        # A limit stops a loop at a different line each time, but within the same statement.
        place = _statement_around(step.code, frames[0].line)
    digest = hashlib.sha256(place.encode(errors="surrogatepass")).hexdigest()[:16]
    return ["stepbox", faults.error_type(error), digest]
