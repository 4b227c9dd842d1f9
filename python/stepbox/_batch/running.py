"""Running one row, here or in a Ray actor."""

from typing import Any

from stepbox import Error, Limits, Policy, Pool, Result, StepError, Usage
from stepbox._batch.records import BAD_INPUT, Outcome, not_run
from stepbox._batch.rows import Row
from stepbox._engine.messages import Script
from stepbox._host.programs import SessionGroup
from stepbox._host.runner import ProgramRunner, checked_files
from stepbox._model.limits import overlay


def run_row(
    pool: Pool | SessionGroup, row: Row, limits: Limits, policy: Policy, notebook: bool
) -> list[Outcome]:
    extras = row.extras
    if "limits" in extras:
        limits = overlay(limits, extras["limits"])
    if "cases" in extras:
        return [_judged(pool, row, limits, policy)]
    script = Script() if extras.get("script") else None
    outcomes, stdin = [], extras.get("stdin")
    with pool.session(limits=limits, notebook=notebook and script is None) as session:
        try:
            runner = ProgramRunner(session, checked_files(extras.get("files"), script))
        except (ValueError, OSError) as fault:
            return [not_run(BAD_INPUT, f'"files" cannot be written: {fault}')]
        for number, code in enumerate(row.steps, 1):
            try:
                result = runner.run(
                    code, script=script, stdin=stdin, is_last=number == len(row.steps)
                )
                outcomes.append(result.to_dict())
            except ValueError as fault:
                outcomes.append(not_run(BAD_INPUT, str(fault)))
    return outcomes


def _judged(pool: Pool | SessionGroup, row: Row, limits: Limits, policy: Policy) -> Outcome:
    """The usual fields are those of the first case that failed, or else of the last."""
    from stepbox._host.judging.judge import Problem

    rules: dict[str, Any] = {**row.extras, "limits": limits}
    rules.pop("script", None)
    try:
        verdict = Problem(**rules).judge(pool.session, policy, row.steps[0])
    except (TypeError, ValueError, OSError) as fault:
        return not_run(BAD_INPUT, str(fault))
    except StepError as fault:
        return not_run(BAD_INPUT, f"the checker failed: {fault.error.traceback or fault}")
    cases = verdict.cases
    case = next((each for each in cases if each.verdict != "accepted"), cases[-1])
    error = None if verdict else Error(kind=case.verdict, message=case.message, text=str(verdict))
    usage = Usage(
        wall_time=sum(each.usage.wall_time for each in cases),
        cpu_time=sum(each.usage.cpu_time for each in cases),
        peak_memory=max(each.usage.peak_memory for each in cases),
    )
    result = Result(stdout=case.stdout, stderr=case.stderr, error=error, usage=usage)
    return {**result.to_dict(), **verdict.to_dict()}
