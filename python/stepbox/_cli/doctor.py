"""stepbox doctor"""

import argparse
import json
import os
import platform
import sys
import tempfile
import textwrap
from pathlib import Path

import stepbox
from stepbox import Policy, Pool, Protection
from stepbox._cli import mechanisms
from stepbox._cli.probes import PROBES, Inconclusive
from stepbox._cli.terminal import Exit, write

# Without the gate every fork is refused, so the code is still confined.
_OPTIONAL = ("gate",)
_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.epilog = (
        "Each protection is tried on files, sockets and processes made for the purpose. Exit "
        "codes: 0 the code is confined, 2 wrong usage, 4 a required protection does not hold."
    )


def _examine(claim: Protection, pool: Pool, folder: Path) -> dict[str, object]:
    try:
        breaches = list(PROBES[claim.name](pool, folder))
    except (Inconclusive, OSError) as fault:
        status, detail = "unknown", f"it could not be tried: {fault}"
    else:
        status, detail = "ok", claim.detail
        if breaches:
            status, detail = "failed", f"the code {', '.join(breaches)}"
    if not claim.active:
        detail = claim.detail if status == "ok" else f"{detail}: {claim.detail}"
        status = "missing"
    return {"name": claim.name, "active": status == "ok", "status": status, "detail": detail}


def _machine() -> str:
    return (
        f"stepbox {stepbox.__version__}, Python {platform.python_version()}, "
        f"Linux {platform.release()} on {platform.machine()}, uid {os.geteuid()}"
    )


def _row(mechanism: mechanisms.Mechanism) -> dict[str, object]:
    name, is_given, lost, setting = mechanism
    detail = "available" if is_given else f"Lost: {lost}. {setting}"
    return {"name": name, "status": "ok" if is_given else "missing", "detail": detail}


def _table(title: str, rows: list[dict[str, object]]) -> str:
    lines = []
    heading: dict[str, object] = {"name": title, "status": "STATUS", "detail": "DETAIL"}
    for row in [heading, *rows]:
        start = f"{row['name']:<12}{row['status']:<9}"
        detail, indent = str(row["detail"]), " " * len(start)
        lines += textwrap.wrap(
            detail, _WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
        )
    return "\n".join(lines)


def _verdict(lacking: list[str], is_confined: bool) -> str:
    if not lacking:
        return "Every protection holds."
    if is_confined:
        return "The code is confined, but rollback, fork() and Limits.threads are unavailable."
    return (
        f"Not confined: {', '.join(lacking)}. Run untrusted code here only inside another "
        'sandbox,\nwith Policy(confinement="best_effort").'
    )


def main(arguments: argparse.Namespace) -> int:
    with (
        tempfile.TemporaryDirectory(prefix="stepbox-doctor-") as folder,
        Pool(policy=Policy(confinement="best_effort")) as pool,
    ):
        with pool.session() as session:
            claims = session.protections
        rows = [_examine(claim, pool, Path(folder)) for claim in claims.values()]
    given = mechanisms.examine(claims)
    lacking = [str(row["name"]) for row in rows if not row["active"]]
    is_confined = all(name in _OPTIONAL for name in lacking)
    if arguments.json:
        report = json.dumps(
            {
                "machine": _machine(),
                "confined": is_confined,
                "protections": rows,
                "mechanisms": [each._asdict() for each in given],
            }
        )
    else:
        tables = [_table("MECHANISM", [*map(_row, given)]), _table("PROTECTION", rows)]
        report = "\n\n".join([_machine(), *tables, _verdict(lacking, is_confined)])
    write(sys.stdout, report + "\n")
    return Exit.OK if is_confined else Exit.NO_SANDBOX
