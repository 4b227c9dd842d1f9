"""Each of the host's calls in an operation fails in turn. The session is right, or says why not.

The process must have faults.c preloaded.
"""

import contextlib
import ctypes
import itertools
import shutil
import sqlite3
import tempfile
from pathlib import Path

import stepbox
from rollback.model.machine import Mismatch

_injector = ctypes.CDLL(None)
# These warnings name all that is open, and all that is not.
ALL_OPEN = "The files that were open before the step could not be saved"
ALL_FILES = ("The workspace could not be put back as a whole", "Some files may not have been put")
# The warnings that name what the kernel holds of a part.
OF_EVENTS = ("Part of an event loop's state", "with descriptor")
OF_KERNEL_STATE = {
    "Streams": OF_EVENTS,
    "EventLoop": OF_EVENTS,
    "OpenFiles": ("A lock that the code held",),
    "Mappings": ("Shared memory",),
}


def _every_part(machine):
    return [*machine.parts, "ClosedFiles", "ClosedFiles"]


def _stop(machine, failing):
    with failing():
        machine.stop(_every_part(machine), "exit")


def _step_then_stop(machine, failing):
    with failing():
        machine.step(_every_part(machine))
        machine.get_variable()
    machine.stop(_every_part(machine), "exit")


def _restore(machine, failing):
    machine.checkpoints.clear()
    machine.checkpoint()
    machine.step(_every_part(machine))
    machine.get_variable()
    with failing():
        machine.restore()
        machine.get_variable()


def _checkpoint_then_restore(machine, failing):
    machine.checkpoints.clear()
    machine.step(_every_part(machine))
    with failing():
        machine.checkpoint()
        machine.get_variable()
    machine.step(_every_part(machine))
    machine.restore()


SCENARIOS = {
    each.__name__[1:]: each for each in (_stop, _step_then_stop, _restore, _checkpoint_then_restore)
}


def _is_named(name, part, warnings):
    if any(warning in warnings for warning in OF_KERNEL_STATE.get(name, ())):
        return True
    if not part.files:
        return False
    return (
        any(warning in warnings for warning in ALL_FILES)
        or (ALL_OPEN in warnings and name != "ClosedFiles")
        or any(f"'{file}" in warnings for file in part.files)
    )


def _require_whole_files(machine, models):
    """Each file is as one of the models has it, unless it is said to be damaged."""
    damaged = " ".join(warning for warning in machine.warnings if "is damaged" in warning)
    workspace = machine.session.workspace
    versions = {data for model in models for data in model["ClosedFiles"].values()}
    for path in filter(Path.is_file, workspace.glob("closed/**/*")):
        assert path.read_bytes() in versions or f"/{path.name}'" in damaged, path
    if "'open.bin'" not in damaged:
        assert (workspace / "open.bin").read_bytes() in [model["OpenFiles"][0] for model in models]
    with tempfile.TemporaryDirectory() as folder:
        for path in workspace.glob("rows.db*"):
            shutil.copy(path, folder)
        with contextlib.closing(sqlite3.connect(Path(folder, "rows.db"))) as db:
            assert "'rows.db" in damaged or db.execute("pragma quick_check").fetchall() == [("ok",)]


def _judge(machine, fault, models):
    """What became of the session."""
    if isinstance(fault, stepbox.StepError) and fault.error.cause != "checkpoint_failed":
        assert fault.error.kind == "crash", fault
        if fault.result is None or fault.result.state == "reset":
            machine.run("pass"), machine.run("pass")  # The second has what was left to tell.
            return "told of a loss"
    # A call that has raised may have had its effect, or none.
    candidates = []
    for model in models if fault else [machine.model]:
        machine.model = model
        try:
            candidates.append(machine.differences())
        except stepbox.StepError as loss:
            assert loss.error.kind == "crash" and "variables" in str(loss.error), loss
            return "told of a loss"
    differences = min(
        candidates, key=lambda found: (bool({"Numbers", "version"} & {*found}), len(found))
    )
    warnings = " ".join(machine.warnings)
    if machine.was_cut_short and machine.rollback != "all":
        differences.pop("ClosedFiles", None)
    for name in differences:
        if name not in machine.parts or not _is_named(name, machine.parts[name], warnings):
            raise Mismatch(f"{name} differs in silence: {differences}, {machine.warnings}, {fault}")
    if differences:
        return "named a difference"
    return "raised" if fault else "warned" if warnings else "exact"


def sweep(machine, scenario, is_persistent, first=1, stride=1):
    """Counts the outcomes in the machine."""
    _injector.failed_call.restype = ctypes.c_char_p
    for point in itertools.count(first, stride):
        models, fault = [], None

        @contextlib.contextmanager
        def failing(point=point, models=models):
            models.append(dict(machine.model))
            _injector.fail_from(ctypes.c_long(point), is_persistent)
            try:
                yield
            finally:
                _injector.fail_from(ctypes.c_long(0), False)
                models.append(dict(machine.model))

        try:
            SCENARIOS[scenario](machine, failing)
        except (stepbox.SandboxError, stepbox.StepError) as raised:
            fault = raised
        if not (call := _injector.failed_call()):
            assert fault is None, fault
            return machine.check()
        try:
            versions = [*models, machine.model, machine.stopped_model]
            outcome = _judge(machine, fault, models)
            if not machine.was_cut_short:  # The step's own writes may be half done then.
                _require_whole_files(machine, versions)
        except Exception as error:
            place = f"{scenario}, call {point} ({call}), {is_persistent=}"
            raise Mismatch(f"{place}: {error!r}, {fault!r}, {machine.warnings}") from error
        machine.counts[f"fault: {outcome}"] += 1
        if outcome != "exact":
            machine.start()
