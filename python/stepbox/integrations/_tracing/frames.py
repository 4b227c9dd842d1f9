"""The code's own stack frames, and what makes two failures the same fault.

A fingerprint comes from the text of the code, since the host does not give the code to its own
parser, which can crash.
"""

import hashlib
import re

from stepbox import Error, StackFrame
from stepbox._host.extension import faults
from stepbox.events import Step

_CONTINUATION = re.compile(r"[\s#)\]}]|$|(?:else|elif|except|finally)\b")
_DEFINITION = re.compile(r"(?:async\s+def|def|class)\s+(\w+)")


def step_file(step: Step) -> str:
    return f"<step {step.number}>"


def source_lines(code: str) -> list[str]:
    """As Python counts them. str.splitlines would also break at form feeds and the like."""
    return re.split(r"\r\n|\r|\n", code)


def frame_at(step: Step, line: int | None) -> list[StackFrame]:
    if not line:
        return []
    source = "".join(source_lines(step.code)[line - 1 : line]).strip()
    return [StackFrame(step_file(step), line, "<module>", source)]


def frames_of(step: Step, error: Error) -> list[StackFrame]:
    """Without the folders in their paths, since the workspace's path differs in each session."""
    frames = [
        frame._replace(
            file=faults.one_line(frame.file.rpartition("/")[2], 100),
            function=faults.name_of(frame.function),
        )
        for frame in error.frames
    ]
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


def fingerprint(step: Step, error: Error, frames: list[StackFrame]) -> list[str]:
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
