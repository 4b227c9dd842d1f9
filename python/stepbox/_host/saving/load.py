"""Session.load."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from typing import Any, BinaryIO, TypeVar

from stepbox._host.driver import Driver
from stepbox._host.options import check_option_names
from stepbox._host.pausing.storing import restore
from stepbox._host.saving import window
from stepbox._host.saving.notes import as_text, notes_for
from stepbox._host.saving.places import Place, file_path
from stepbox._host.saving.session_file import LARGE, Reader, has_shape
from stepbox._host.saving.worker_calls import (
    AMPLE,
    BRIEF,
    call,
    call_each,
    relaxed,
    with_room_for_pickle,
)
from stepbox._model.errors import SandboxError
from stepbox._model.policy import Policy, absolute_path
from stepbox._model.result import Error, StepError

S = TypeVar("S")

_SLACK = 64 << 20
_TOO_LARGE = "it does not fit Limits.memory"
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
    workspace = options.get("workspace")
    with _reading(file_path(path), workspace, options.get("policy")) as reader:
        driver = driver_of(session := open_session(**options))
        try:
            with _undone_on_failure(driver, workspace) as additions:
                _fill(driver, reader, additions, [])
                _restore_paused(driver, reader)
        except BaseException:
            driver.close()
            raise
    return session


def load_into(driver: Driver, path: str, workspace: object, notes: list[str]) -> None:
    """For a new session. A paused step stays in `paused_bytes`, and `notes` are for the model."""
    with (
        _reading(path, workspace, driver.policy) as reader,
        _undone_on_failure(driver, workspace) as additions,
    ):
        _fill(driver, reader, additions, notes)


@contextmanager
def _reading(path: str, workspace: object, policy: object) -> Iterator[Reader]:
    writable = [] if workspace is None else [absolute_path("workspace", workspace)]
    writable += policy.write if isinstance(policy, Policy) else ()
    with _open(path, writable) as file:
        reader = Reader(file, path)
        # A large file is checked as it goes into the worker, unless its files would stay behind.
        if reader.header["state"] <= LARGE or workspace is not None:
            reader.verify()
        yield reader


@contextmanager
def _undone_on_failure(driver: Driver, workspace: object) -> Iterator[list[Any] | None]:
    additions: list[Any] = []
    try:
        yield None if workspace is None else additions
    except BaseException:
        # In a context of its own, which a cancel of the load does not reach.
        Context().run(_remove, driver, additions)
        raise


def _restore_paused(driver: Driver, reader: Reader) -> None:
    data, driver.paused_bytes = driver.paused_bytes, b""
    try:
        driver.paused = restore(data, driver) if data else None
    except ValueError as fault:
        raise reader.refusal(f"its paused step is malformed ({fault})") from None


def _open(path: str, writable: list[str]) -> BinaryIO:
    mode = os.stat(path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ValueError(f"{path!r} cannot be loaded: it is not a regular file")
    if not writable:  # The path may be one that only the kernel can follow, as in /dev/fd.
        return open(path, "rb")
    with closing(Place(path, writable)) as place:
        return place.open(place.name, "rb")


def _remove(driver: Driver, additions: list[Any]) -> None:
    if additions:
        with suppress(StepError, SandboxError, ValueError):
            driver.reset()
            call(driver, relaxed(driver.limits, AMPLE), "restoring.remove", additions)


def _fill(driver: Driver, reader: Reader, additions: list[Any] | None, notes: list[str]) -> None:
    """`additions` is told what the load is about to put in the workspace."""
    header, limits = reader.header, driver.limits
    if limits.value_size is not None and header["pending"] > 2 * limits.value_size + _SLACK:
        raise reader.refusal("its paused step is larger than Limits.value_size allows")
    if additions is not None:
        with suppress(StepError, TypeError):  # The load then fails too, or the server is older.
            additions += call(driver, relaxed(limits, AMPLE), "loading.additions", reader.index())[
                0
            ]
    try:
        facts = _send_what_fits(driver, reader)
    except StepError as failure:
        if failure.error.kind == "cancelled":
            raise
        reader.verify()  # Which names the real cause, if the file is damaged.
        refuse = reader.damage if failure.error.type == "MalformedState" else reader.refusal
        raise refuse(_reason(failure.error)[:1000]) from None
    driver.paused_bytes = reader.pending()
    notes = list(dict.fromkeys([*notes, *notes_for(header, facts, driver.engine.workspace())]))
    texts = {name[len("<step ") : -1]: text for name, text in facts["sources"].items()}
    sources = {int(n): as_text(text) for n, text in texts.items() if n.isdecimal() and len(n) < 10}
    driver.engine.continue_from(header["step"], sources, notes)
    driver.steps, driver.load_notes = header["step"], (header["step"], notes)


def _reason(error: Error) -> str:
    _, why_stopped, _ = error._parts
    if why_stopped:
        return f"loading {'crashed' if error.kind == 'crash' else 'was stopped'}: {why_stopped}."
    is_plain = error.type in (None, "ValueError", "MalformedState")
    return error.message if is_plain else f"{error.type}: {error.message}"


def _send_what_fits(driver: Driver, reader: Reader) -> dict[str, Any]:
    optional: Any = reader.header.get("optional")
    try:
        return send_state(driver, reader, leaves_out_optional=False)
    except StepError as failure:
        if failure.error.kind != "memory" or not (optional and has_shape(optional, list, str)):
            raise
    facts = send_state(driver, reader, leaves_out_optional=True)
    facts["lost"] |= {name: _TOO_LARGE for name in optional if name not in facts["given"]}
    return facts


def send_state(driver: Driver, reader: Reader, leaves_out_optional: bool) -> dict[str, Any]:
    """Gives a new session the variables and files. Returns what its worker has to say of them."""
    facts = _send(driver, reader, leaves_out_optional, is_salvaging=False)
    if facts is None:
        driver.reset()  # Which frees what the first attempt has loaded.
        facts = _send(driver, reader, leaves_out_optional, is_salvaging=True)
    if type(facts) is not dict or not all(has_shape(facts.get(n), *s) for n, s in _FACTS.items()):
        raise reader.refusal("the worker that loaded it gave a malformed answer")
    return facts


def _send(driver: Driver, reader: Reader, leaves_out_optional: bool, is_salvaging: bool) -> Any:
    header, limits = reader.header, driver.limits
    roomy = with_room_for_pickle(limits)
    ample = relaxed(roomy, AMPLE)
    arguments = header["modules"], header["bytecode"], limits.disk
    is_first_release = not call(driver, ample, "loading.begin", *arguments)[0]
    if leaves_out_optional:
        call(driver, ample, "loading.leave_out_optional")
    shared = window.open_window(driver, ample, "loading") if header["state"] > LARGE else None
    if shared is None:
        with closing(reader.state()) as chunks:
            for _ in call_each(driver, ample, "loading.receive", zip(chunks)):
                pass
    else:
        places = [shared[start : start + size] for start, size in window.turns(header["state"])]
        with closing(reader.state(places)) as chunks:
            for _, turn in zip(chunks, window.turns(header["state"]), strict=True):
                call(driver, ample, "loading.receive_from_window", *turn)
    seconds = _time_to_unpickle(header.get("timeout"), limits.timeout)
    if not is_first_release:
        call(driver, relaxed(roomy, seconds), "loading.unpickle", is_salvaging)
    last = list(header["libraries"]), is_salvaging
    return call(driver, relaxed(limits, seconds), "loading.finish", *last, effect="change")[0]


def _time_to_unpickle(timeout_at_save: object, timeout: float | None) -> float:
    """Many steps have built the values, so all of them may take longer than one. But a caller who
    has lowered the timeout since gets no more than that."""
    is_lowered = timeout and not (
        isinstance(timeout_at_save, int | float) and timeout_at_save <= timeout
    )
    return BRIEF if is_lowered else AMPLE
