"""What the FastMCP provider calls in a worker, so that the host parses none of the code."""

import ast
import builtins
import sys
import warnings
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_WITH = "stepbox_with"


class _With:
    """A context manager to which the exception of `answer` is none, so that it commits."""

    _ending: BaseException | None = None

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    @classmethod
    def answer(cls, value: object) -> None:
        try:
            vars(builtins)["final_answer"](value)
        except SystemExit as ending:
            cls._ending = ending
            raise

    def _methods(self, *names: str) -> list[Any]:
        kind = type(self._manager)
        if not all(hasattr(kind, name) for name in names):
            raise TypeError(f"{kind.__name__!r} object lacks {' or '.join(names)}")
        return [getattr(self._manager, name) for name in names]

    def __enter__(self) -> Any:
        enter, self._exit = self._methods("__enter__", "__exit__")
        return enter()

    def __exit__(self, *exception: object) -> Any:
        if exception[1] is not self._ending:
            return self._exit(*exception)
        self._exit(None, None, None)
        return False

    async def __aenter__(self) -> Any:
        enter, self._exit = self._methods("__aenter__", "__aexit__")
        return await enter()

    async def __aexit__(self, *exception: object) -> Any:
        if exception[1] is not self._ending:
            return await self._exit(*exception)
        await self._exit(None, None, None)
        return False


def _within(root: ast.AST) -> list[ast.AST]:
    """The nodes of its own scope."""
    nodes = [root]
    for node in nodes:
        nodes += () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
    return nodes


def without_top_level_returns(source: str) -> str:
    """Each becomes a call that ends the step with its value, on the same lines."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The step has them.
            nodes = _within(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return source  # The step says why.
    managers = [
        item.context_expr
        for node in nodes
        if isinstance(node, ast.With | ast.AsyncWith)
        and any(isinstance(each, ast.Return) for each in _within(node))
        for item in node.items
    ]
    if managers:
        vars(sys.modules["__main__"])[_WITH] = _With
    answer = f"{_WITH}.answer(" if managers else "final_answer("
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    edited: list[ast.expr | ast.Return] = [*managers, *returns]
    # Columns count bytes, and only these breaks end a line.
    lines = source.encode().splitlines(keepends=True)
    for node in sorted(edited, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        opening, closing, skipped = f"{_WITH}(", ")", 0
        if isinstance(node, ast.Return):
            is_tuple = isinstance(node.value, ast.Tuple)
            opening, skipped = answer + "(" * is_tuple, len("return")
            closing = "None)" if node.value is None else ")" + ")" * is_tuple
        first, last, end = node.lineno - 1, (node.end_lineno or 0) - 1, node.end_col_offset
        lines[last] = lines[last][:end] + closing.encode() + lines[last][end:]
        rest = lines[first][node.col_offset + skipped :].lstrip(b" ")
        lines[first] = lines[first][: node.col_offset] + opening.encode() + rest
    return b"".join(lines).decode()
