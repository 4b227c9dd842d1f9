"""stepbox check"""

import argparse
import sys

from stepbox import Finding, Session, StepError
from stepbox._cli.options import add_session_arguments, limits_from, policy_from
from stepbox._cli.sources import SourceFile, add_step_arguments
from stepbox._cli.terminal import Exit, complain, write, write_json
from stepbox._host.check import findings_in
from stepbox._host.options import source_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_step_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    add_session_arguments(parser)
    parser.epilog = (
        "Every file is checked, even after one could not be. Exit codes, the highest that applies: "
        "0 nothing was found, or only warnings, 1 a step would be refused, 2 wrong usage or an "
        "unreadable file, 3 a limit stopped the check, 4 no sandbox could be made."
    )


def _as_text(path: str, findings: list[Finding]) -> str:
    name = "<stdin>" if path == "-" else path
    lines = (
        f"{name}:{f.line}: {'error' if f.certain else 'warning'}: {f.message} [{f.rule}]"
        for f in findings
    )
    # A message may quote the code, which must not be able to add a line of its own.
    return "".join(line.replace("\n", "\\n") + "\n" for line in lines)


def _check(session: Session, step: SourceFile | str, as_json: bool) -> Exit:
    path = "<string>" if isinstance(step, str) else step.path
    try:
        findings = findings_in(
            session, source_bytes(step if isinstance(step, str) else step.read())
        )
    except ValueError as mistake:
        complain(str(mistake))
        return Exit.USAGE
    except StepError as stop:
        complain(f"the check of {path} was stopped: {stop.error.message}")
        return Exit.STOPPED
    if as_json:
        write_json({"file": path, "findings": [finding._fields() for finding in findings]})
    else:
        write(sys.stdout, _as_text(path, findings))
    return Exit.CODE_FAILED if any(finding.certain for finding in findings) else Exit.OK


def main(arguments: argparse.Namespace) -> int:
    if not arguments.steps:
        raise ValueError("nothing to check: give a FILE, - for standard input, or -c CODE")
    limits, policy = limits_from(arguments), policy_from(arguments)
    with Session(limits=limits, policy=policy, rollback=False) as session:
        return max(_check(session, step, arguments.json) for step in arguments.steps)
