"""Session.load."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from stepbox._host.driver import Driver
from stepbox._host.options import check_option_names
from stepbox._host.pausing.storing import restore
from stepbox._host.saving.session_file import LARGE, Reader, file_path, has_shape
from stepbox._host.saving.worker_calls import AMPLE, BRIEF, call, relaxed
from stepbox._model.result import StepError

S = TypeVar("S")

_MOST_LISTED = 30
_MOST_NOTES = 20
_LONGEST_NOTE = 12_000
_SLACK = 64 << 20
_FACTS: dict[str, tuple[type, type | None]] = {
    "lost": (dict, str),
    "given": (list, str),
    "sources": (dict, str),
    "python": (str, None),
    "libraries": (dict, str),
    "different_files": (list, str),
    "old_workspace": (str, None),
}


def load(
    open_session: Callable[..., S],
    driver_of: Callable[[S], Driver],
    path: object,
    options: dict[str, Any],
) -> S:
    check_option_names(options)
    with closing(Reader(file_path(path))) as reader:
        # A large file is checked as it goes into the worker, unless its files would stay behind.
        if reader.header["state"] <= LARGE or options.get("workspace") is not None:
            reader.verify()
        session = open_session(**options)
        try:
            _fill(driver_of(session), reader)
        except BaseException:
            driver_of(session).close()
            raise
    return session


def _fill(driver: Driver, reader: Reader) -> None:
    header, limits = reader.header, driver.limits
    if limits.value_size is not None and header["pending"] > 2 * limits.value_size + _SLACK:
        raise reader.refusal("its paused step is larger than Limits.value_size allows")
    try:
        facts = _send(driver, reader, is_salvaging=False) or _send(
            driver, reader, is_salvaging=True
        )
    except StepError as failure:
        reader.verify()  # Which names the real cause, if the file is damaged.
        error = failure.error
        if error.kind == "cancelled":
            raise
        _, why_stopped, _ = error._parts
        if why_stopped:
            ended = "crashed" if error.kind == "crash" else "was stopped"
            reason = f"loading {ended}: {why_stopped}."
        elif error.type in (None, "ValueError"):
            reason = error.message
        else:
            reason = f"{error.type}: {error.message}"
        raise reader.refusal(reason[:1000]) from None
    if type(facts) is not dict or not all(has_shape(facts.get(n), *s) for n, s in _FACTS.items()):
        raise reader.refusal("the worker that loaded it gave a malformed answer")
    if header["pending"]:
        try:
            driver.paused = restore(reader.pending(), driver)
        except ValueError as fault:
            raise reader.refusal(f"its paused step is malformed ({fault})") from None
    notes = [_text(note[:_LONGEST_NOTE]) for note in _notes(header, facts, driver)[-_MOST_NOTES:]]
    numbered = {name[len("<step ") : -1]: text for name, text in facts["sources"].items()}
    sources = {int(n): _text(text) for n, text in numbered.items() if n.isdecimal() and len(n) < 10}
    driver.engine.continue_from(header["step"], sources, notes)
    driver.steps, driver.load_notes = header["step"], (header["step"], notes)


def _send(driver: Driver, reader: Reader, *, is_salvaging: bool) -> Any:
    header, ample = reader.header, relaxed(driver.limits, AMPLE)
    call(driver, ample, "loading.begin", header["modules"], header["bytecode"], driver.limits.disk)
    with closing(reader.state()) as chunks:
        for chunk in chunks:
            call(driver, ample, "loading.receive", chunk)
    limits, libraries = relaxed(driver.limits, BRIEF), list(header["libraries"])
    return call(driver, limits, "loading.finish", libraries, is_salvaging, effect="change")


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _with_reasons(lost: dict[str, str]) -> str:
    return _listed([f"{name[:100]} ({reason[:300]})" for name, reason in lost.items()])


def _notes(header: dict[str, Any], facts: dict[str, Any], driver: Driver) -> list[str]:
    """For the model, in the first result."""
    notes, opening = list(header["notes"]), "The session was saved and loaded"
    given = set(facts["given"])
    lost = {name: why for name, why in header["lost"].items() if name not in given} | facts["lost"]
    if lost:
        notes.append(
            f"{opening}. These names were lost, and must be made again if they are needed: "
            f"{_with_reasons(lost)}."
        )
    if lost_files := header["lost_files"]:
        notes.append(f"{opening}. These files were lost: {_with_reasons(lost_files)}.")
    if different := facts["different_files"]:
        notes.append(
            f"{opening}. These files were in the workspace already, and have been left as they "
            f"are, though they differ from the saved ones: {_listed(different)}."
        )
    if old := facts["old_workspace"]:
        notes.append(
            f"{opening}, and its workspace has moved from {old} to {driver.engine.workspace()}. "
            "Some variables still hold the old path."
        )
    before = {"Python": header["python"], **header["libraries"]}
    now = {"Python": facts["python"], **facts["libraries"]}
    changes = [f"{n} {before[n]} is now {now[n]}" for n in now if before.get(n, now[n]) != now[n]]
    if changes:
        notes.append(f"{opening} under other versions: {_listed(changes)}.")
    return notes
