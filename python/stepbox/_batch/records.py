"""One line of the output. tests/batch/format-1 holds a sample that every release must open."""

import hashlib
import json
from typing import Any, NamedTuple, TypeAlias

from stepbox import Limits, Policy
from stepbox._batch.extras import IGNORED
from stepbox._batch.rows import Row
from stepbox._batch.source import Line
from stepbox._model.result import refused

FORMAT = 1
# Every line begins so, which tells a torn line of ours from someone else's data.
OPENING = b'{"format": '
# The kinds of rows that did not run.
BAD_INPUT, LOST = "input", "lost"

# What Result.to_dict gives.
Outcome: TypeAlias = dict[str, Any]


class Record(NamedTuple):
    """What resuming and the summary need of a result."""

    line: int
    digest: bytes
    settings: str
    id: object
    kind: str | None
    is_judged: bool
    has_ignored_fields: bool


def settings_digest(limits: Limits, policy: Policy, notebook: bool = False) -> str:
    """A policy's repr has the names of its variables, but not their values."""
    fields = limits._fields()
    del fields["checkpoints"]  # A batch takes none.
    if not policy.processes:  # The limit then has no effect, and older results lack it.
        del fields["processes"]
    settings = repr((fields, policy)) + " notebook" * notebook
    return hashlib.sha256(settings.encode()).hexdigest()[:8]


def not_run(kind: str, message: str) -> Outcome:
    outcome = refused(ValueError(message)).to_dict()
    outcome["error"].update(kind=kind, type=None, text=message)
    return outcome


def encode(line: Line, row: Row, settings: str, outcomes: list[Outcome]) -> tuple[Record, bytes]:
    for outcome in outcomes:
        error = outcome["error"]
        if error is not None and error["kind"] in (BAD_INPUT, LOST):
            error["message"] = error["text"] = f"line {line.number}: {error['message']}"
    deciding = next((each for each in outcomes if not each["ok"]), outcomes[-1])
    fields = {
        "format": FORMAT,
        "id": row.id,
        "line": line.number,
        **deciding,
        "warnings": row.warnings + deciding["warnings"],
        "steps": outcomes if row.has_steps else None,
        "digest": line.digest.hex(),
        "settings": settings,
    }
    # DEL is the one control character that json leaves as it is.
    text = json.dumps(fields).replace("\x7f", "\\u007f")
    return _record(fields), f"{text}\n".encode()


def decode(data: bytes) -> Record:
    """ValueError says what the line is instead."""
    try:
        fields = json.loads(data)
        version = fields["format"]
        if type(version) is not int or version <= FORMAT:
            return _record(fields)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError("is not a result of stepbox batch") from None
    raise ValueError(f"has format {version}, which needs a later release of stepbox")


def _record(fields: dict[str, Any]) -> Record:
    if fields["format"] != FORMAT or type(fields["line"]) is not int:
        raise ValueError
    kind = None if fields["error"] is None else str(fields["error"]["kind"])
    digest = bytes.fromhex(fields["digest"])
    ignored = any(str(each).startswith(IGNORED) for each in fields.get("warnings") or ())
    line, settings = fields["line"], fields["settings"]
    return Record(line, digest, settings, fields["id"], kind, "passed" in fields, ignored)


def is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True
