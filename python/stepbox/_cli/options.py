"""The flags for limits and policy, which several commands share."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable
from typing import Any

from stepbox import Limits, Policy
from stepbox._model.policy import CONFINEMENTS

_LIMITS = {
    "timeout": ("SECONDS", "time of a step, less that of tools"),
    "total_timeout": ("SECONDS", "time of a step, tools included"),
    "cpu_time": ("SECONDS", "CPU time of a step"),
    "tool_timeout": ("SECONDS", "time of one tool call"),
    "memory": ("SIZE", "memory of the session"),
    "disk": ("SIZE", "growth of the workspace"),
    "output": ("N", "characters kept of each stream"),
    "int_bits": ("N", "bits of one integer result"),
    "operations": ("N", "loop turns and calls in a step"),
    "while_iterations": ("N", "turns of one while loop"),
    "tool_calls": ("N", "tool calls in a step"),
    "threads": ("N", "threads alive at once"),
    "value_size": ("SIZE", "one value copied out of the session"),
    "processes": ("N", "child processes alive at once, with --processes"),
    "checkpoints": ("N", "checkpoints that a session holds; only a server's clients take any"),
}


def _limit_parser(name: str, unit: str) -> Callable[[str], object]:
    def parse(text: str) -> object:
        value: Any = text
        try:
            if text.lower() == "none":
                value = None
            elif unit != "SIZE":
                value = float(text)
        except ValueError:
            meaning = f"{text!r} is neither a number nor 'none'. It limits: {_LIMITS[name][1]}"
            raise argparse.ArgumentTypeError(meaning) from None
        try:
            return getattr(Limits(**{name: value}), name)
        except (TypeError, ValueError) as mistake:
            raise argparse.ArgumentTypeError(str(mistake)) from None

    return parse


def _describe(value: Any, unit: str) -> str:
    if value is None:
        return "none"
    if unit != "SIZE":
        return f"{value:.0f}"
    return f"{value >> 20}MiB" if value % 2**30 else f"{value >> 30}GiB"


def add_session_arguments(
    parser: argparse.ArgumentParser, defaults: dict[str, Any] | None = None
) -> None:
    """`defaults` are limits in which this command differs from a session."""
    given = defaults or {}
    limits = parser.add_argument_group("limits", "'none' turns one off. A SIZE is like 512MiB.")
    for name, (unit, meaning) in _LIMITS.items():
        limits.add_argument(
            "--max-processes" if name == "processes" else "--" + name.replace("_", "-"),
            dest=name,
            type=_limit_parser(name, unit),
            default=given.get(name, argparse.SUPPRESS),
            metavar=unit,
            help=f"{meaning} (default: {_describe(getattr(Limits(**given), name), unit)})",
        )
    policy = parser.add_argument_group("policy", "Lists are comma-separated, and flags may repeat.")
    for flag, metavar, meaning in (
        ("--read", "PATH", "let the code read this file or folder"),
        ("--write", "PATH", "let the code change this file or folder"),
        ("--env", "NAME[=VALUE]", "pass in this variable"),
        ("--imports", "LIST", "the only modules that the code may import"),
        ("--allow", "LIST", "the only operators, statements and built-ins that it may use"),
        ("--deny", "LIST", "operators, statements and callables that it may not use"),
    ):
        policy.add_argument(flag, action="append", metavar=metavar, help=meaning)
    network = policy.add_mutually_exclusive_group()
    network.add_argument("--network", action="store_true", help="allow outgoing IP connections")
    network.add_argument(
        "--allow-host",
        action="append",
        metavar="HOST[:PORT]",
        help="allow outgoing TCP to this host: a name, *.name or an address",
    )
    policy.add_argument(
        "--processes",
        dest="grants_processes",
        action="store_true",
        help="let the code run programs, which are confined as it is",
    )
    policy.add_argument(
        "--shell",
        action="store_true",
        help="the same, with servers on loopback, background jobs, and folders of its own",
    )
    policy.add_argument(
        "--confinement", choices=CONFINEMENTS, default="required", help="(default: required)"
    )


def limits_from(arguments: argparse.Namespace) -> Limits:
    return Limits(**{name: value for name, value in vars(arguments).items() if name in _LIMITS})


def listed(flags: list[str] | None) -> list[str] | None:
    if flags is None:
        return None
    return [item.strip() for flag in flags for item in flag.split(",") if item.strip()]


def _environment(flags: list[str] | None) -> dict[str, str]:
    variables = {}
    for flag in flags or ():
        name, has_value, value = flag.partition("=")
        if not has_value and name not in os.environ:
            raise ValueError(f"--env {name}: there is no such variable. Use --env {name}=VALUE.")
        variables[name] = value if has_value else os.environ[name]
    return variables


def policy_from(arguments: argparse.Namespace) -> Policy:
    return Policy(
        read=arguments.read,
        write=arguments.write,
        network=listed(arguments.allow_host) or arguments.network,
        processes=arguments.grants_processes,
        shell=arguments.shell,
        env=_environment(arguments.env),
        imports=listed(arguments.imports),
        allow=listed(arguments.allow),
        deny=listed(arguments.deny),
        confinement=arguments.confinement,
    )


def period(text: str) -> float | None:
    if text.lower() == "none":
        return None
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a number above 0 nor 'none'")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_pool_arguments(parser: argparse.ArgumentParser, *, max_sessions: int) -> None:
    """The flags of the commands that keep sessions for clients."""
    parser.add_argument(
        "--idle-timeout",
        type=period,
        default=1800,
        metavar="SECONDS",
        help="close a session after this long without a call, or 'none' (default: %(default)s)",
    )
    parser.add_argument(
        "--max-sessions",
        type=count,
        default=max_sessions,
        metavar="N",
        help="sessions open at once (default: %(default)s)",
    )
    parser.add_argument(
        "--preload",
        action="append",
        default=[],
        metavar="LIST",
        help="modules to import once for all sessions",
    )


def add_notebook_argument(parser: argparse.ArgumentParser, *, default: bool = False) -> None:
    parser.add_argument(
        "--notebook",
        action=argparse.BooleanOptionalAction,
        default=default,
        help=f"accept magics, fences and display() ({'on' if default else 'off'} by default)",
    )


def add_single_session_arguments(
    parser: argparse.ArgumentParser, *, images: bool = True, notebook: bool = False
) -> None:
    parser.add_argument(
        "--workspace", metavar="FOLDER", help="work in this folder, not in a temporary one"
    )
    if images:
        parser.add_argument(
            "--images", metavar="FOLDER", help="save plots and pictures here (default: this folder)"
        )
    rollback = parser.add_mutually_exclusive_group()
    rollback.add_argument(
        "--no-rollback", action="store_true", help="keep no copy of the session to go back to"
    )
    rollback.add_argument(
        "--rollback",
        choices=["all"],
        help="undo a stopped step's changes to all files, and not only to those that were open",
    )
    add_notebook_argument(parser, default=notebook)
    add_session_arguments(parser)


def single_session_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "limits": limits_from(arguments),
        "policy": policy_from(arguments),
        "workspace": arguments.workspace,
        "notebook": arguments.notebook,
        "rollback": arguments.rollback or not arguments.no_rollback,
    }
