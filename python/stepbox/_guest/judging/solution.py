"""In the solution's own process. The solution can tamper with it, so nothing here is trusted.

Released clients call `prepare`, `call`, `run_test` and `perform` by name.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, CoroutineType
from typing import TYPE_CHECKING, Any

from stepbox._guest.judging import case_setup
from stepbox._guest.step import errors, sources
from stepbox._guest.tools.registry import converter
from stepbox._values.opaque import Opaque
from stepbox._values.shapes import shape_of
from stepbox._worker import compile_own

if TYPE_CHECKING:
    from stepbox._guest.judging.solution_link import SolutionLink

_FILE_INPUT = 257
_module = sys.modules["__main__"]


class _Loaded:
    def __init__(self) -> None:
        self.source = ""
        self.code: CodeType | None = None
        self.setup_classes: dict[str, type] = {}
        self.link: SolutionLink | None = None


_loaded = _Loaded()


def prepare(
    setup_source: str = "", memory_limit: int | None = None, has_isolated_test: bool = False
) -> str:
    """Makes the module `solution`, with nothing of the solution in it. Says if the setup fails."""
    case_setup.enlarge_stack(memory_limit)
    path = os.path.abspath("solution.py")
    loader = SourceFileLoader("solution", path)
    spec = ModuleSpec("solution", loader, origin=path)
    spec.has_location = True
    vars(_module).update(
        __name__="solution", __file__=path, __loader__=loader, __spec__=spec, __package__=""
    )
    sys.modules["solution"] = _module
    vars(builtins).pop("final_answer", None)
    if has_isolated_test:  # Once for all cases, and in no case's time.
        __import__("stepbox._guest.judging.solution_link")
    fault = case_setup.run(setup_source, vars(_module))
    if setup_source:
        from stepbox._guest.judging.crossing.classes import classes_defined_in

        _loaded.setup_classes = classes_defined_in(vars(_module))
    return fault


def load(source: str) -> str:
    """Runs it as `import solution` would. Says so if it does not compile."""
    path = str(_module.__file__)
    sources.add(path, source)
    try:
        code = compile_own(source, path, _FILE_INPUT, 0, -1)[0]
    except (SyntaxError, ValueError) as error:
        return errors.describe(error, path)[1]
    _loaded.source, _loaded.code = source, code
    try:
        exec(code, vars(_module))
    except SystemExit as ending:  # Many a solution ends by running its own checks.
        if ending.code not in (None, 0):
            raise
    return ""


def call(path: str, args: list[Any], kwargs: dict[str, Any]) -> object:
    first, *rest = path.split(".")
    target = _named(first)
    for name in rest:
        target = getattr(target() if isinstance(target, type) else target, name)
    value = target(*args, **kwargs)
    if isinstance(value, CoroutineType):
        import asyncio

        value = asyncio.run(value)
    vars(converter)["reduce"] = _copy_or_opaque
    return value


def _copy_or_opaque(value: object, room: int) -> object:
    copy = type(converter).reduce
    # The copy of a dataclass or an enum's member would have lost its methods.
    is_record = shape_of(type(value)) not in (None, "tuple")
    try:
        if not is_record or isinstance(value, int | float | str):
            return copy(converter, value, room)
    except TypeError:
        pass
    return copy(converter, Opaque("object", f"<{type(value).__name__} object>"), room)


def run_test(source: str, names: list[str], each_test: bool | None = None) -> tuple[object, ...]:
    """With isolated=False. A released client gives no `each_test`, and expects no list of tests."""
    from stepbox._guest.judging import tests

    pinned = {name: _named(name) for name in names}
    report = tests.Run(source, vars(_module), bool(each_test)).report(pinned)
    return report[:2] if each_test is None else report


def prepare_to_serve(seconds: float | None) -> None:
    """Only a step can call the host. Its source is one name, which no policy refuses."""
    from stepbox._guest.judging.crossing.link import through_host

    def serve() -> None:
        del vars(builtins)["__serve_test__"]
        _link(through_host, seconds).serve()

    vars(builtins)["__serve_test__"] = serve


def perform(operation: str, operands: tuple[Any, ...]) -> object:
    """For a released client, which passes on each request as a call, and nothing the other way."""
    from stepbox._guest.judging.crossing.side import Unsupported

    def exchange(message: object) -> None:
        link.refusal = (
            link.refusal or "the solution used the test's object, which needs a newer client"
        )
        raise Unsupported

    link = _loaded.link = _loaded.link or _link(exchange, None)
    link.topics.clear()
    try:
        return link.answer(operands[0])
    except Unsupported:
        return "refusal", 0, link.refusal


def _link(exchange: Any, seconds: float | None) -> SolutionLink:
    from stepbox._guest.judging.solution_link import SolutionLink

    operations: Any = {"name": _named, "traceback": _traceback, "bindings": _bindings}
    return SolutionLink(exchange, _loaded.setup_classes, seconds, operations)


def _named(name: str) -> Any:
    if name not in vars(_module):
        raise NameError(f"the solution defines no {name!r}")
    return vars(_module)[name]


def _traceback(error: BaseException) -> str:
    return errors.describe(error, None)[1]


def _bindings() -> tuple[tuple[str, str], ...]:
    from stepbox._guest.judging.crossing import bindings

    names = bindings.globals_read_by(_loaded.code) if _loaded.code else set()
    return tuple(bindings.describe(names, vars(_module), _loaded.source).items())
