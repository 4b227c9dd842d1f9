"""SandboxFusion's /run_code and /run_jupyter, for Python. Each request has a session of its own."""

import base64
import json
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Base64Bytes, BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from stepbox._engine.messages import Script
from stepbox._host.options import input_bytes
from stepbox._host.runner import GradingRunner
from stepbox._host.session import Session
from stepbox._model.errors import SandboxError
from stepbox._model.jupyter import as_jupyter
from stepbox._model.limits import Limits
from stepbox._model.result import Result
from stepbox._server.job_queue import JobQueue, json_response
from stepbox._server.service import Service, log

# Characters of each stream. SandboxFusion keeps 1 MiB.
_OUTPUT = 16 << 20
_PYTEST = "import sys, pytest\nsys.exit(pytest.main(['-p', 'no:cacheprovider', sys.argv[1]]))\n"

Reply = dict[str, Any]


class _Job(BaseModel):
    memory_limit_MB: int | None = -1
    files: dict[str, Base64Bytes | None] = {}
    fetch_files: list[str] = []


class _Program(_Job):
    code: str
    language: str
    stdin: str | None = None
    run_timeout: Annotated[float, Field(gt=0)] = 10


class _Notebook(_Job):
    cells: list[str]
    cell_timeout: Annotated[float, Field(ge=0)] = 0
    total_timeout: Annotated[float, Field(gt=0)] = 45
    kernel: Literal["python3"] = "python3"


Job = TypeVar("Job", bound=_Job)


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


def _unused_name(stem: str, job: _Job) -> str:
    taken = {path.removeprefix("./") for path in job.files}
    while f"{stem}.py" in taken:
        stem += "_"
    return f"{stem}.py"


class SandboxFusion:
    def __init__(self, service: Service, queue: JobQueue) -> None:
        self._service, self._queue = service, queue

    async def run_code(self, request: Request) -> Response:
        return await self._queue.serve(request, partial(self._answer, _Program, self._run_program))

    async def run_jupyter(self, request: Request) -> Response:
        return await self._queue.serve(request, partial(self._answer, _Notebook, self._run_cells))

    def _answer(self, model: type[Job], run: Callable[[Job], Reply], body: bytearray) -> Response:
        try:
            return json_response(run(model.model_validate(json.loads(body))))
        except ValidationError as mistakes:
            return json_response(
                {"detail": mistakes.errors(include_input=False, include_context=False)}, 422
            )
        except (ValueError, RecursionError) as mistake:
            if not self._service.is_draining:
                return json_response({"detail": str(mistake)}, 422)
            return json_response(_reply("SandboxError", "The server has stopped."))
        except (SandboxError, OSError) as fault:
            log.error("stepbox: a program could not be run: %r", str(fault))
            return json_response(_reply("SandboxError", str(fault)))

    def _open(self, job: _Job, timeout: float, **options: Any) -> Session:
        ceilings = self._service.ceilings
        asked = {**ceilings.limits._given, "timeout": timeout, "output": _OUTPUT}
        if (job.memory_limit_MB or 0) > 0:
            asked["memory"] = f"{job.memory_limit_MB}MiB"
        session = self._service.pool.session(limits=ceilings.lower(Limits(**asked))[0], **options)
        try:
            for path, data in job.files.items():
                if data is not None and "IGNORE_THIS_FILE" not in path:
                    session.write_file(path, data)
        except (ValueError, OSError) as mistake:
            session.close()
            raise ValueError(f"a file cannot be written: {mistake}") from None
        return session

    def _fetch(self, session: Session, job: _Job, notes: list[str]) -> dict[str, str]:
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

    def _run_program(self, job: _Program) -> Reply:
        if job.language not in ("python", "pytest"):
            message = f"This server runs python and pytest, and no {job.language[:30]!r}."
            return _reply("SandboxError", message, compile_result=None, run_result=None)
        source, script = job.code, Script(_unused_name("main", job))
        with self._open(job, job.run_timeout) as session:
            if job.language == "pytest":
                source, script.args = _PYTEST, [_unused_name("test_main", job)]
                session.write_file(script.args[0], job.code)
            runner = GradingRunner(session)
            # The limit is on CPU time, so that a wait for a busy machine's cores is no timeout.
            limits = self._service.ceilings.for_judging(runner.limits)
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

    def _run_cells(self, job: _Notebook) -> Reply:
        ceilings, started = self._service.ceilings.limits, time.monotonic()
        deadline = started + min(job.total_timeout, ceilings.total_timeout or job.total_timeout)
        longest = min(job.cell_timeout or job.total_timeout, ceilings.timeout or job.total_timeout)
        cells, notes, room = [], [], ceilings.value_size or 2**63
        status, code = "Finished", 0
        with self._open(job, longest, notebook=True) as session:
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
