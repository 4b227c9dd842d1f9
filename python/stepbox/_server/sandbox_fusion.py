"""SandboxFusion's /run_code and /run_jupyter, for Python. Each request has a session of its own."""

import base64
import json
import math
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Base64Bytes, BaseModel, Field, ValidationError, field_validator
from starlette.requests import Request
from starlette.responses import Response

from stepbox._engine.messages import Script
from stepbox._host.options import input_bytes
from stepbox._host.programs import SessionGroup
from stepbox._host.runner import GradingRunner
from stepbox._host.session import Session
from stepbox._model.errors import SandboxError
from stepbox._model.jupyter import as_jupyter
from stepbox._model.limits import Limits
from stepbox._model.result import Result
from stepbox._server.job_queue import Job, JobQueue, json_response
from stepbox._server.service import Service, log

# Characters of each stream. SandboxFusion keeps 1 MiB.
_OUTPUT = 16 << 20
_MOST_ENTRIES, _MOST_MISTAKES = 20_000, 10
_ENLARGE_STACK = "stepbox._guest.judging.case_setup.enlarge_stack"
_PYTEST = "import sys, pytest\nsys.exit(pytest.main(['-p', 'no:cacheprovider', sys.argv[1]]))\n"

Reply = dict[str, Any]


class _Request(BaseModel):
    memory_limit_MB: int | None = -1
    files: dict[str, Base64Bytes | None] = {}
    fetch_files: list[str] = []

    @field_validator("files", "fetch_files", "cells", mode="before", check_fields=False)
    @classmethod
    def _require_few(cls, entries: object) -> object:
        """Before they are checked one by one, since each mistake in them takes memory."""
        if isinstance(entries, list | dict) and len(entries) > _MOST_ENTRIES:
            raise ValueError(f"there may be at most {_MOST_ENTRIES:,}")
        return entries

    def program(self) -> int:
        raise NotImplementedError

    def patience(self) -> float:
        return math.inf


class _Program(_Request):
    code: str
    language: str
    stdin: str | None = None
    compile_timeout: Any = 10
    run_timeout: Annotated[float, Field(gt=0)] = 10

    def program(self) -> int:
        return hash(self.code)

    def patience(self) -> float:
        """verl's. It scores a request that takes longer as a failed case."""
        given = self.compile_timeout
        is_period = type(given) in (int, float) and 0 <= given < 2**31
        return (float(given) if is_period else 10) + self.run_timeout + 10


class _Notebook(_Request):
    cells: list[str]
    cell_timeout: Annotated[float, Field(ge=0)] = 0
    total_timeout: Annotated[float, Field(gt=0)] = 45
    kernel: Literal["python3"] = "python3"

    def program(self) -> int:
        return hash(tuple(self.cells))


Fields = TypeVar("Fields", bound=_Request)


def _reply(status: str, message: str, **fields: object) -> Reply:
    return {"status": status, "message": message, "executor_pod_name": None, "files": {}, **fields}


def _run_result(result: Result) -> Reply:
    error, code, stderr = result.error, result.exit_code, result.stderr
    has_timed_out = error is not None and error.kind == "timeout"
    if error is not None and code is None and not has_timed_out:
        # There is no status for the other limits, so they read as a kill.
        code, stderr = -signal.SIGKILL, f"{stderr}{error.traceback or error.message}"
    return {
        "status": "TimeLimitExceeded" if has_timed_out else "Finished",
        "execution_time": result.usage.wall_time,
        "cpu_time": result.usage.cpu_time,
        "return_code": code,
        "stdout": result.stdout,
        "stderr": stderr,
    }


def _cell(result: Result) -> Reply:
    cell: Reply = {"stdout": "", "stderr": "", "display": [], "error": []}
    for output in as_jupyter(result):
        if (kind := output.pop("output_type")) == "stream":
            cell[output["name"]] += output["text"]
        elif kind == "error":
            cell["error"].append(output)
        else:
            cell["display"].append(output["data"])
    return cell


def _unused_name(stem: str, job: _Request) -> str:
    taken = {path.removeprefix("./") for path in job.files}
    while f"{stem}.py" in taken:
        stem += "_"
    return f"{stem}.py"


class SandboxFusion:
    def __init__(self, service: Service, queue: JobQueue) -> None:
        self._service, self._queue = service, queue

    async def run_code(self, request: Request) -> Response:
        return await self._queue.serve(request, partial(self._parse, _Program, self._run_program))

    async def run_jupyter(self, request: Request) -> Response:
        return await self._queue.serve(request, partial(self._parse, _Notebook, self._run_cells))

    def _parse(
        self, model: type[Fields], run: Callable[[Fields, SessionGroup], Reply], body: bytearray
    ) -> Job | Response:
        try:
            job = model.model_validate(json.loads(body))
        except ValidationError as mistakes:
            told = mistakes.errors(include_input=False, include_context=False)[:_MOST_MISTAKES]
            for mistake in told:  # A place may quote a file's name.
                mistake["loc"] = tuple(p[:200] if type(p) is str else p for p in mistake["loc"])
            return json_response({"detail": told}, 422)
        except (ValueError, RecursionError) as mistake:
            return json_response({"detail": str(mistake)}, 422)
        return Job(partial(self._answer, partial(run, job)), job.program(), job.patience())

    def _answer(self, run: Callable[[SessionGroup], Reply], group: SessionGroup) -> Response:
        try:
            return json_response(run(group))
        except ValueError as mistake:
            return json_response({"detail": str(mistake)[:4000]}, 422)
        except (SandboxError, OSError) as fault:
            if not self._service.has_stopped(group):
                log.error("stepbox: a program could not be run: %r", str(fault))
            return json_response(_reply("SandboxError", str(fault)))

    def _open(self, job: _Request, group: SessionGroup, timeout: float, **options: Any) -> Session:
        ceilings = self._service.ceilings
        asked = {**ceilings.limits._given, "timeout": timeout, "output": _OUTPUT}
        if (job.memory_limit_MB or 0) > 0:
            asked["memory"] = f"{job.memory_limit_MB}MiB"
        session = group.session(limits=ceilings.lower(Limits(**asked))[0], **options)
        try:
            for path, data in job.files.items():
                if data is not None and "IGNORE_THIS_FILE" not in path:
                    session.write_file(path, data)
        except (ValueError, OSError) as mistake:
            session.close()
            raise ValueError(f"a file cannot be written: {mistake}") from None
        return session

    def _fetch(self, session: Session, job: _Request, notes: list[str]) -> dict[str, str]:
        files, room = {}, self._service.ceilings.limits.value_size or 2**63
        for path in dict.fromkeys(job.fetch_files):
            try:
                if (room := room - len(data := session.read_file(path))) < 0:
                    notes.append(f"From {path!r} on, files are left out: they are too large.")
                    break
                files[path] = base64.b64encode(data).decode()
            except FileNotFoundError:
                pass
            except (ValueError, OSError) as fault:
                notes.append(f"{path!r} is left out: {fault}")
        return files

    def _run_program(self, job: _Program, group: SessionGroup) -> Reply:
        if job.language not in ("python", "pytest"):
            message = f"This server runs python and pytest, and no {job.language[:30]!r}."
            return _reply("SandboxError", message, compile_result=None, run_result=None)
        source, script = job.code, Script(_unused_name("main", job))
        with self._open(job, group, job.run_timeout, rollback=False) as session:
            if job.language == "pytest":
                source, script.args = _PYTEST, [_unused_name("test_main", job)]
                session.write_file(script.args[0], job.code)
            runner = GradingRunner(session)
            # The limit is on CPU time, so that a wait for a busy machine's cores is no timeout.
            limits = self._service.ceilings.for_judging(runner.limits)
            if (job.memory_limit_MB or 0) > 0:  # SandboxFusion then gives the stack as much.
                runner.call(_ENLARGE_STACK, limits.memory, limits=Limits(), effect="change")
            result = runner.run(source, script=script, stdin=input_bytes(job.stdin), limits=limits)
            notes = list(result.warnings)
            files = self._fetch(session, job, notes)
        self._count("run_code", result)
        if result.error and result.exit_code is None:
            notes.insert(0, result.error.message)
        return _reply(
            "Success" if result.ok else "Failed",
            " ".join(notes),
            compile_result=None,
            run_result=_run_result(result),
            files=files,
        )

    def _run_cells(self, job: _Notebook, group: SessionGroup) -> Reply:
        ceilings, started = self._service.ceilings.limits, time.monotonic()
        deadline = started + min(job.total_timeout, ceilings.total_timeout or job.total_timeout)
        longest = min(job.cell_timeout or job.total_timeout, ceilings.timeout or job.total_timeout)
        cells, notes, room = [], [], ceilings.value_size or 2**63
        status, code = "Finished", 0
        with self._open(job, group, longest, notebook=True) as session:
            for source in job.cells:
                left = max(deadline - time.monotonic(), 1e-3)
                result = session.run(source, limits=Limits(timeout=min(left, longest)))
                self._count("run_jupyter", result)
                cells.append(_cell(result))
                if time.monotonic() >= deadline:
                    status, cells = "TimeLimitExceeded", []
                    notes.append("The cells have passed their total_timeout.")
                    break
                if (room := room - len(json.dumps(cells[-1]))) < 0:
                    code = 1
                    notes.append("The rest did not run: the outputs so far are too large.")
                    break
            files = self._fetch(session, job, notes)
        driver = {
            "status": status,
            "execution_time": time.monotonic() - started,
            "return_code": code if status == "Finished" else None,
            "stdout": "",
            "stderr": "",
        }
        verdict = "Success" if driver["return_code"] == 0 else "Failed"
        return _reply(verdict, " ".join(notes), driver=driver, cells=cells, files=files)

    def _count(self, route: str, result: Result) -> None:
        if result.error and result.error.kind == "cancelled":
            raise SandboxError("The server has stopped.")  # That is no verdict on the code.
        self._service.metrics.count_step(route, result)
