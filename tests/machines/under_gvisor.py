"""What best_effort must do under gVisor. test_gvisor.py runs this there."""

import contextlib
import functools
import io
import json
import logging
import os
import resource
import runpy
from pathlib import Path
from unittest import mock

import stepbox
from cases import RUNAWAY
from processes import descendants_of, eventually

POLICY = stepbox.Policy(confinement="best_effort")
EXAMPLE = Path(__file__).parents[2] / "examples" / "agent_steps.py"


def run_example():
    with (
        mock.patch.object(stepbox, "Session", functools.partial(stepbox.Session, policy=POLICY)),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return printed.getvalue()


def run_away(session, case):
    session.run("earlier = [1, 2]").raise_for_error()
    timeout = 1 if "timeout" in case["kinds"] else 60
    result = session.run(case["code"], limits=stepbox.Limits(timeout=timeout))
    return {
        "kind": result.error and result.error.kind,
        "state": result.state,
        "overrun": result.usage.wall_time - timeout,
        "next": session.run("6 * 7, 'earlier' in globals()").value,
    }


logging.disable()
report = {"example": run_example()}
before = descendants_of(os.getpid())
with (
    stepbox.Pool(policy=POLICY) as pool,
    pool.session(limits=stepbox.Limits(memory="256MiB")) as session,
):
    report["missing"] = [name for name, held in session.protections.items() if not held]
    report["cases"] = {case["id"]: run_away(session, case) for case in RUNAWAY}
report["is_tidy"] = eventually(lambda: {*descendants_of(os.getpid())} <= {*before})
report["host_memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
print(json.dumps(report))
