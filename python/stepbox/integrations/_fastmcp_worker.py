"""What the FastMCP provider calls in a worker, so that the host parses none of the code."""

import ast
import warnings

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def without_top_level_returns(source: str) -> str:
    """Each becomes a call of final_answer, on the same lines."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The step has them.
            nodes: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError):
        return source  # The step says why.
    for node in nodes:
        nodes += () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    # Columns count bytes, and only these breaks end a line.
    lines = source.encode().splitlines(keepends=True)
    for node in sorted(returns, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        is_tuple = isinstance(node.value, ast.Tuple)
        closing = b"None)" if node.value is None else b"))" if is_tuple else b")"
        lines[last] = (
            lines[last][: node.end_col_offset] + closing + lines[last][node.end_col_offset :]
        )
        rest = lines[first][node.col_offset + len("return") :].lstrip(b" ")
        lines[first] = lines[first][: node.col_offset] + b"final_answer(" + b"(" * is_tuple + rest
    return b"".join(lines).decode()
