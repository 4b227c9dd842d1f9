"""What a model should know about its session before it writes code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from stepbox import Limits, Policy, Pool
from stepbox._host.extension import effective_policy, given_limits, within_ceilings
from stepbox.integrations._observation import Observation, observation
from stepbox.integrations._signatures.catalog import searchable
from stepbox.integrations._signatures.functions import Tools, by_name
from stepbox.integrations._signatures.section import functions_section

__all__ = ["Observation", "describe", "observation", "searchable"]


def describe(
    *,
    tools: Tools | None = None,
    variables: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    policy: Policy | None = None,
    rollback: bool | Literal["all"] = True,
    images: bool = True,
    final_answer: bool = True,
    notebook: bool = False,
    pool: Pool | None = None,
) -> str:
    """Text for a prompt about a session with these options. The wording may change.

    It names variables and environment variables, but never holds their values. Pass
    `images=False` if the model is not shown `Result.images`, and `final_answer=False` if it
    answers in some other way. With a `pool`, it tells of that pool's policy and ceilings.
    """
    limits, policy = within_ceilings(
        pool, Limits(**given_limits(limits)), effective_policy(policy, pool)
    )
    basics = [
        "Code runs in CPython, one step at a time. Variables, functions and imports stay from one "
        "step to the next. You see what a step prints, and the value of its last expression."
    ]
    if images:
        basics.append("You also see its matplotlib figures, up to 10 a step.")
    if notebook:
        basics.append(
            "As in Jupyter, display() and magics such as %time and %%writefile work. You are told "
            "which files a step made."
        )
    if final_answer:
        basics.append("Call final_answer(value) when you have the answer.")
    sections = [
        " ".join(basics),
        _bullets("Limits", _limits(limits, rollback)),
        _bullets("Access", [*_access(policy), *_guards(policy)]),
        _bullets(
            "Variables that are already set",
            [f"{name}: {type(value).__name__}" for name, value in (variables or {}).items()],
        ),
        functions_section(by_name(tools)),
    ]
    return "\n\n".join(section for section in sections if section)


def _bullets(title: str, lines: list[str]) -> str:
    return "\n- ".join([f"{title}:", *lines]) if lines else ""


def _size(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("GB", 10**9), ("MiB", 2**20), ("MB", 10**6)):
        if count >= size and count % size == 0:
            return f"{count // size} {unit}"
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"


def _seconds(count: float) -> str:
    return f"{count:g} second{'s' * (count != 1)}"


_count = "{:,}".format

_LIMITS: dict[str, tuple[Callable[[Any], str], str]] = {
    "timeout": (_seconds, "{} a step"),
    "total_timeout": (_seconds, "{} a step, with its waits for the given functions"),
    "cpu_time": (_seconds, "{} of CPU time a step"),
    "tool_timeout": (_seconds, "{} for one call of a given function"),
    "memory": (_size, "{} of memory"),
    "disk": (_size, "{} of new files"),
    "output": (_count, "{} characters of output a step; the middle of more is cut"),
    "int_bits": (_count, "{} bits in an integer"),
    "operations": (_count, "{} loop turns and calls a step"),
    "while_iterations": (_count, "{} turns of one while loop"),
    "tool_calls": (_count, "{} calls of the given functions a step"),
    "threads": (_count, "{} threads at once"),
    "processes": (_count, "{} child processes at once"),
    "value_size": (_size, "{} in one value that is passed to a given function"),
}
# The other defaults are so seldom met that they are not worth a model's attention.
_ALWAYS_TOLD = ("timeout", "memory", "output")


def _limits(limits: Limits, rollback: bool | Literal["all"]) -> list[str]:
    defaults, lines = Limits(), []
    for name, (spell, line) in _LIMITS.items():
        value = getattr(limits, name)
        if value is not None and (name in _ALWAYS_TOLD or value != getattr(defaults, name)):
            lines.append(line.format(spell(value)))
    fate = "go back to what they were before it" if rollback else "may be lost"
    what = "the variables and the files" if rollback == "all" else "the variables"
    return [*lines, f"If a step has to be stopped, {what} {fate}."]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _processes(policy: Policy) -> list[str]:
    if not policy.processes:
        return ["Other files are closed to you, and you cannot start programs or use pip."]
    lines = [
        "You may use `$HOME` and `$TMPDIR` too. " * policy.shell + "Other files are closed to you.",
        "You may start processes: the system's programs, `python`, and programs in the working "
        "directory. They share your limits, "
        + (
            "and background jobs run on between steps. Servers may listen on localhost."
            if policy.shell
            else "pause between steps, and end if a step is stopped. None may listen on a port."
        ),
    ]
    if policy.network:
        place = "`~/.local`, unless it is a venv's" if policy.shell else "the working directory"
        lines.append(f"`pip install` puts a package into {place}.")
    return lines


def _access(policy: Policy) -> list[str]:
    lines = ["You may read and write files in the working directory."]
    if policy.read:
        lines.append(f"You may read {_listed(policy.read)}.")
    if policy.write:
        lines.append(f"You may read and write {_listed(policy.write)}.")
    if policy.confinement != "off":
        lines += _processes(policy)
        if not policy.network:
            lines.append(f"There is no {'other ' * policy.shell}network.")
    if isinstance(policy.network, tuple) and policy.confinement != "off":
        lines.append(
            f"You may connect only to these hosts, over TCP: {_listed(policy.network)}. "
            "Where no port is given, ports 80 and 443 are open."
        )
    elif policy.network:
        lines.append("You may make network connections.")
    if policy.env:
        lines.append(f"These environment variables are set: {_listed(policy.env)}.")
    return lines


def _guards(policy: Policy) -> list[str]:
    lines = []
    if policy.imports is None or "*" in policy.imports:
        lines.append("You may import the standard library and the installed packages.")
    elif policy.imports:
        lines.append(f"You may import only {_listed(policy.imports)}.")
    else:
        lines.append("You may not import anything.")
    if policy.allow is not None:
        allowed = f"only {_listed(policy.allow)}" if policy.allow else "none"
        lines.append(f"Of the operators, statements and built-in functions, you may use {allowed}.")
    if policy.deny:
        lines.append(f"You may not use {_listed(policy.deny)}.")
    return lines
