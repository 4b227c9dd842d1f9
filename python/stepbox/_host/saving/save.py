"""Session.save."""

import os
from contextlib import closing
from itertools import islice
from typing import Any, BinaryIO

from stepbox._engine.messages import SessionSettings
from stepbox._host.driver import Driver
from stepbox._host.pausing.storing import store
from stepbox._host.saving import session_file
from stepbox._host.saving.load import send_state
from stepbox._host.saving.places import Place, Replacement, file_path
from stepbox._host.saving.session_file import Reader, has_shape, is_header
from stepbox._host.saving.worker_copy import WorkerCopy, failure_of_save
from stepbox._model.errors import SandboxError
from stepbox._model.result import StepError
from stepbox._model.saving import SaveReport

_MOST_NAMED = 1000
_MOST_DIFFERENCES = 12
_MOST_ATTEMPTS = 8
_SLACK = 64 << 20
# What a load takes whatever it loads: the window, buffers and a few modules.
_LOADING_MEMORY = 16 << 20
_TOO_LARGE = "it is in the file, but loads only under a higher Limits.memory"
_UNSTEADY = "another program kept changing it while it was being saved"


def save(driver: Driver, path: object) -> SaveReport:
    workspace = driver.engine.workspace()
    writable = [workspace, *(driver.policy.write if driver.policy else ())]
    with closing(Place(file_path(path), writable)) as place, closing(Replacement(place)) as new:
        # A file that is saved into the workspace must not come to hold its own earlier versions.
        root = os.path.join(os.path.realpath(workspace), "")
        skipped = [place.path.removeprefix(root)] if place.path.startswith(root) else []
        report = _Save(driver, new.file, skipped).run()
        new.commit()
    return report


class _Save:
    """Writes the file, and again if files changed meanwhile or it would not load."""

    def __init__(self, driver: Driver, file: BinaryIO, skipped: list[str]) -> None:
        self._driver, self._file, self._skipped = driver, file, skipped
        self._stoppers: dict[str, str] = {}
        self._optional: list[str] = []
        self._unsteady: list[str] = []
        # Of the latest attempt: the heaviest variables, if it may not fit the memory limit.
        self._weights: dict[str, int] | None = None

    def run(self) -> SaveReport:
        for attempt in range(_MOST_ATTEMPTS):
            report, changed = self._write()
            if report is None or changed:
                self._unsteady += changed if attempt else []
            elif self._check(report, may_retry=attempt < _MOST_ATTEMPTS - 1):
                return report
        raise failure_of_save("its files keep changing")

    def _write(self) -> tuple[SaveReport | None, list[str]]:
        """Also returns the files that changed meanwhile."""
        driver = self._driver
        pending, warnings = driver.paused_bytes, list[str]()
        if driver.paused is not None:
            pending, warnings = store(driver.paused, driver)
        with closing(WorkerCopy(driver, self._optional)) as copy:
            facts = copy.begin([*self._skipped, *self._unsteady], self._stoppers)
            header, differences = self._header(facts, len(pending))
            self._weigh(facts, copy.peak_memory)
            lost = header["lost"] | self._stoppers
            lost_files = header["lost_files"] | dict.fromkeys(self._unsteady, _UNSTEADY)
            for field, every in ("lost", lost), ("lost_files", lost_files):
                header[field] = dict(islice(every.items(), _MOST_NAMED))
            try:
                with closing(copy.chunks(header["state"])) as chunks:
                    size = session_file.write(self._file, header, pending, chunks)
            except StepError as failure:
                if failure.error.type != "FileChanged":
                    raise
                return None, [failure.error.message]
            changed = copy.changed_files()
        lost = dict.fromkeys(self._optional, _TOO_LARGE) | lost
        warnings += [*copy.warnings, *(f"Once it is loaded: {each}" for each in differences)]
        return SaveReport(lost=lost, lost_files=lost_files, warnings=warnings, size=size), changed

    def _header(self, facts: Any, pending_size: int) -> tuple[dict[str, Any], list[str]]:
        driver, limits = self._driver, self._driver.limits
        differences = facts.get("differences", []) if type(facts) is dict else None
        if not has_shape(differences, list, str):
            raise failure_of_save("its worker's answer is malformed")
        differences = [each[:4000] for each in facts.get("differences", [])[:_MOST_DIFFERENCES]]
        loaded_at, unheard = driver.load_notes
        notes = [f"The session was saved and loaded. {each}" for each in differences]
        header: dict[str, Any] = {name: facts.get(name) for name in session_file.FIELDS}
        header |= {
            "step": driver.steps,
            "notes": list(dict.fromkeys([*(unheard if loaded_at == driver.steps else ()), *notes])),
            "pending": pending_size,
            "timeout": limits.timeout,
            "optional": self._optional,
        }
        if not is_header(header):
            raise failure_of_save("its worker's answer is malformed")
        most = limits.memory and limits.disk is not None and 2 * limits.memory + limits.disk
        if most and header["state"] > most + _SLACK:
            raise failure_of_save("it would take more than Limits.memory and .disk account for")
        return header, differences

    def _weigh(self, facts: dict[str, Any], peak_memory: int) -> None:
        growth, weights = facts.get("growth", 0), facts.get("weights")
        limit, self._weights = self._driver.limits.memory, None
        is_weighed = has_shape(growth, int) and has_shape(weights, dict, int)
        if limit and is_weighed and peak_memory + growth + _LOADING_MEMORY > limit:
            self._weights = weights

    def _check(self, report: SaveReport, may_retry: bool) -> bool:
        """Loads a file that may not fit. False if it does not, and is to be written again."""
        if self._weights is None:
            return True
        try:
            report.lost.update(self._load_on_trial() | report.lost)
        except StepError as failure:
            if failure.error.kind == "cancelled":
                raise
            if failure.error.kind == "memory" and self._weights and may_retry:
                self._optional += _heavier_half(self._weights)
                return False
            report.warnings.append(
                f"A trial load under the same limits failed: {failure.error.message}"
            )
        except SandboxError as fault:
            report.warnings.append(f"It may not load under the same Limits.memory. {fault}")
        return True

    def _load_on_trial(self) -> dict[str, str]:
        """In a session and a workspace of its own. Returns the names that were lost."""
        driver = self._driver
        if driver.policy is None:
            return {}
        engine = driver.pool.open(SessionSettings(driver.limits, driver.policy, None, False))
        with closing(Driver(driver.pool, engine, driver.limits)) as trial:
            trial.set_tools(driver.toolbox.tools)
            reader = Reader(self._file, "the saved session")
            lost: dict[str, str] = send_state(trial, reader, bool(self._optional))["lost"]
        return lost


def _heavier_half(weights: dict[str, int]) -> list[str]:
    names, rest = [], sum(weights.values()) / 2
    for name in sorted(weights, key=weights.__getitem__, reverse=True):
        names.append(name)
        if (rest := rest - weights[name]) <= 0:
            break
    return names
