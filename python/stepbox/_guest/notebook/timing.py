"""%time and %timeit, whose reports read as IPython's."""

from __future__ import annotations

import ast
import gc
import resource
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any

from stepbox._guest.display.publisher import publisher
from stepbox._guest.notebook.invocation import Invocation
from stepbox._guest.notebook.rewriting import ends_with_semicolon

_LOOP = """
def timed(_turns, _clock):
    _start = _clock()
    for _turn in _turns:
        pass
    return _clock() - _start
"""
_RUNS = 7
# Without -n, a run gets as many loops as make it last this long. IPython's 0.2 adds up to as much
# as 16 s, which is half of a step's default time.
_LEAST_SECONDS = 0.02


def _spell(seconds: float, digits: int = 3) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)}min {int(seconds % 60)}s"
    units = (("s", 1.0), ("ms", 1e-3), ("\u03bcs", 1e-6))
    unit, size = next((each for each in units if seconds >= each[1]), ("ns", 1e-9))
    return f"{seconds / size:.{digits}g} {unit}"


def _start_watch() -> Callable[[], None]:
    """Returns the function that prints the time since."""
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()

    def report() -> None:
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        total = _spell(user + system)
        print(f"CPU times: user {_spell(user)}, sys: {_spell(system)}, total: {total}")
        print(f"Wall time: {_spell(wall)}")

    return report


def time_cell(magic: Invocation) -> None:
    """The rest of the cell is the step itself."""
    if magic.arguments and not magic.arguments.startswith("#"):
        raise magic.mistake("takes no options here, and its code on the lines below it")
    publisher.at_step_end.append(_start_watch())


def time_line(magic: Invocation) -> Any:
    if magic.arguments.startswith("--"):
        magic.options(magic.arguments.split(), "")
    tree = magic.parse(magic.arguments)
    last = None
    if tree.body and isinstance(ending := tree.body[-1], ast.Expr):
        del tree.body[-1]
        last = magic.compile(ast.Expression(ending.value), "eval")
    statements, variables = magic.compile(tree, "exec"), magic.variables()
    report = _start_watch()
    try:
        exec(statements, variables, magic.locals)
        value = None if last is None else eval(last, variables, magic.locals)
    finally:
        report()
    return None if ends_with_semicolon(magic.arguments) else value


class TimeitResult:
    """What `%timeit -o` returns. Times are in seconds for each loop."""

    def __init__(self, loops: int, all_runs: list[float], digits: int) -> None:
        self.loops, self.repeat, self.all_runs = loops, len(all_runs), all_runs
        self.timings = [run / loops for run in all_runs]
        self.best, self.worst = min(self.timings), max(self.timings)
        self.average = sum(self.timings) / self.repeat
        self.stdev = (sum((each - self.average) ** 2 for each in self.timings) / self.repeat) ** 0.5
        self._digits = digits

    def __str__(self) -> str:
        return (
            f"{_spell(self.average, self._digits)} ± {_spell(self.stdev, self._digits)} per loop "
            f"(mean ± std. dev. of {self.repeat} run{'s' * (self.repeat != 1)}, "
            f"{self.loops:,} loop{'s' * (self.loops != 1)} each)"
        )

    def __repr__(self) -> str:
        return f"<TimeitResult : {self}>"


def timeit(magic: Invocation) -> TimeitResult | None:
    words = magic.arguments.split()
    options, rest = magic.options(words, "n:r:p:qov:")
    loops, count = int(options.get("-n", 0)), int(options.get("-r", _RUNS))
    if count < 1:
        raise magic.mistake("needs at least one run")
    code = magic.arguments.split(None, len(words) - len(rest))[-1] if rest else ""
    timed = _timed_function(magic, code)

    def run(loops: int) -> float:
        collects = gc.isenabled()
        gc.disable()
        try:
            return timed(repeat(None, loops), time.perf_counter)
        finally:
            if collects:
                gc.enable()

    loops = loops or next(10**power for power in range(10) if run(10**power) >= _LEAST_SECONDS)
    result = TimeitResult(loops, [run(loops) for _ in range(count)], int(options.get("-p", 3)))
    if "-q" not in options:
        print(result)
    if "-v" in options:
        magic.globals[options["-v"]] = result
    return result if "-o" in options else None


def _timed_function(magic: Invocation, code: str) -> Callable[..., float]:
    """For %%timeit, the code on the magic's own line is set-up, which is not timed."""
    setup, body = [], magic.parse(code).body
    if magic.body is not None:
        setup, body = body, magic.parse(magic.body, is_body=True).body
    if not body:
        raise magic.mistake("needs code to time")
    # For the errors that it would not have in a function's loop, such as a `return`.
    magic.compile(ast.Module([*setup, *body], []), "exec")
    tree: Any = ast.parse(_LOOP)
    for node in ast.walk(tree):
        vars(node).update(lineno=magic.line, end_lineno=magic.line, col_offset=0, end_col_offset=0)
    function = tree.body[0]
    function.body[1].body = body
    function.body[:0] = setup
    made: dict[str, Callable[..., float]] = {}
    exec(magic.compile(tree, "exec"), magic.variables(), made)
    return made["timed"]
