"""The table and the chart."""

from __future__ import annotations

import os
import platform
from importlib import metadata
from pathlib import Path

from bench.timing import Row, Target

COLOURS = {
    "stepbox": "#d1495b",
    "CPython": "#222222",
    "smolagents": "#edae49",
    "Monty": "#00798c",
    "pyeryx": "#8d6a9f",
    "sandlock": "#66a182",
    "ipykernel": "#4a6fa5",
}
_PACKAGES = ("smolagents", "pydantic-monty", "pyeryx", "sandlock", "ipykernel", "numpy", "pandas")


def amount(value: float, unit: str) -> str:
    if unit == "B":
        return f"{value / 1e6:.1f} MB"
    if unit == "x":
        return f"{value:.1f} times"
    if not unit or not value:
        return f"{value:.0f}"
    scale, name = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 9.995e-4 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def _cell(row: Row, contender: str) -> str:
    if contender not in row.samples:
        return ""
    median = amount(row.median(contender), row.unit)
    several = len(row.samples[contender]) > 1
    return f"{median} ({amount(row.p99(contender), row.unit)})" if several else median


def _verdict(row: Row, target: Target) -> str:
    if target.of is not None and target.of not in row.samples:
        return f"{target.of} did not run"
    score = row.score(target)
    outcome = "met" if score <= target.factor else "**missed**"
    if target.of is None:
        return f"{'p99 ' * target.at_p99}≤ {amount(target.factor, row.unit)}: {outcome}"
    return f"≤ {target.factor:.3g} × {target.of}: {outcome}, {score:.3g}"  # noqa: RUF001


def header() -> str:
    return f"| Work | {' | '.join(COLOURS)} | Target |\n|{'---|' * (len(COLOURS) + 2)}"


def line(row: Row) -> str:
    verdicts = "; ".join(_verdict(row, target) for target in row.targets)
    return f"| {' | '.join([row.name, *(_cell(row, name) for name in COLOURS), verdicts])} |"


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    installed = {found.name: found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"Linux {platform.release().partition('-')[0]}, CPython {platform.python_version()}; "
        f"{versions}."
    )


def draw(rows: list[Row], path: str) -> None:
    """The medians of the rows in which stepbox meets a peer."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.unit == "s" and len(row.samples) > 2]
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, colour in COLOURS.items():
        points = [(row.median(name), at) for at, row in enumerate(rows) if name in row.samples]
        if points:
            style = {"marker": "|", "s": 220, "zorder": 4} if name == "CPython" else {"zorder": 2}
            style |= {"s": 90, "zorder": 3} if name == "stepbox" else {}
            axes.scatter(*zip(*points, strict=True), color=colour, label=name, **style)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(lambda value, _: amount(value, "s"))
    axes.set_yticks(range(len(rows)), [row.name.replace("`", "") for row in rows])
    axes.set(xlabel="median time (further left is better)", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stepbox"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
