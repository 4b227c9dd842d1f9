"""POST /judge."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepbox._host.datasets.case_shapes import cases_in
from stepbox._host.judging import json_cases
from stepbox._host.judging.judge import JUDGE_OPTIONS, Problem
from stepbox._host.options import source_bytes
from stepbox._host.programs import SessionGroup
from stepbox._model.ceilings import Ceilings
from stepbox._model.errors import SandboxError
from stepbox._model.limits import Limits, overlay
from stepbox._model.result import StepError
from stepbox._server.job_queue import Job, JobQueue, json_response
from stepbox._server.service import Service, log

_MOST_CASES = 10_000


class _ProblemWithinCeilings(Problem):
    """The judge derives higher limits from those that are asked for, and they have ceilings too."""

    def __init__(self, ceilings: Ceilings, cases: Any, limits: Any = None, **options: Any) -> None:
        if not isinstance(limits, dict | None):
            raise TypeError('"limits" must be an object such as {"timeout": 2}')
        asked = Limits(**limits or {})
        for name, top in ceilings.lower(asked)[1].items():
            if name in asked._given:  # A verdict under a lower limit would be wrong in silence.
                raise ValueError(f"the server allows no Limits.{name} above {top:,.10g}")
        super().__init__(cases, overlay(ceilings.limits, asked), **options)
        self._ceilings = ceilings
        self.limits = self._lowered(self.limits)

    def test_limits(self) -> Limits:
        return self._lowered(super().test_limits())

    def _lowered(self, limits: Limits) -> Limits:
        return self._ceilings.for_judging(self._ceilings.lower(limits)[0])


class JudgeRoute:
    def __init__(self, service: Service, queue: JobQueue) -> None:
        self._service, self._queue = service, queue

    async def serve(self, request: Request) -> Response:
        return await self._queue.serve(request, self._parse)

    def _parse(self, body: bytearray) -> Job | Response:
        try:
            fields = json_cases.loads(body)
            problem, solution = self._problem(fields), fields["solution"]
            return Job(partial(self._judge, problem, solution), hash(source_bytes(solution)))
        except (TypeError, ValueError, RecursionError) as fault:
            return _malformed(str(fault))

    def _problem(self, fields: object) -> Problem:
        if not isinstance(fields, dict) or not fields.keys() >= {"solution", "cases"}:
            raise ValueError('the request must be an object with "solution" and "cases"')
        if unknown := fields.keys() - {"solution", "cases", *JUDGE_OPTIONS}:
            raise ValueError(f"there is no option {min(unknown)[:40]!r}")
        if len(cases := cases_in(fields["cases"])) > _MOST_CASES:
            raise ValueError(f"a request may have at most {_MOST_CASES:,} cases")
        options = {name: fields[name] for name in JUDGE_OPTIONS if fields.get(name) is not None}
        return _ProblemWithinCeilings(self._service.ceilings, cases, **options)

    def _judge(self, problem: Problem, solution: str, group: SessionGroup) -> Response:
        ceilings = self._service.ceilings
        open_session = partial(group.session, limits=ceilings.limits)
        try:
            return json_response(problem.judge(open_session, ceilings.policy, solution).to_dict())
        except (TypeError, ValueError, RecursionError, StepError) as fault:
            return _malformed("the checker failed: " * isinstance(fault, StepError) + str(fault))
        except (SandboxError, OSError) as fault:
            if not self._service.has_stopped(group):
                log.error("stepbox: a solution could not be judged: %r", str(fault))
            return json_response({"detail": str(fault)}, 500)


def _malformed(cause: str) -> Response:
    return json_response({"detail": cause[:4000]}, 422)
