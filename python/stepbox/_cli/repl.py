"""stepbox repl"""

import argparse
import ast
import codeop
import contextlib
import sys
import warnings

import stepbox
from stepbox._cli.images import ImageFolder
from stepbox._cli.options import add_single_session_arguments
from stepbox._cli.saved_sessions import add_saving_arguments, command_session
from stepbox._cli.terminal import Exit, Screen, write

_FAREWELLS = ("exit", "quit", "exit()", "quit()")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    add_saving_arguments(parser)
    add_single_session_arguments(parser)


def _awaits_more(source: str) -> bool:
    compiler = codeop.CommandCompiler()
    compiler.compiler.flags |= ast.PyCF_ONLY_AST
    try:
        return compiler(source, symbol="exec") is None
    except AttributeError:
        return False  # codeop looks for a code object's flags, after the parse has succeeded.


def _is_complete(source: str) -> bool:
    """Only parses, so that not even constants are computed outside the session."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if _awaits_more(source):
                return False
            statements = ast.parse(source).body
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            return True  # The session reports it.
    in_block = bool(statements) and not {"body", "cases"}.isdisjoint(statements[-1]._fields)
    return not in_block or source.endswith("\n")


def _read_step(interactive: bool) -> str:
    lines = [input(">>> " if interactive else "")]
    while not _is_complete("\n".join(lines)):
        try:
            lines.append(input("... " if interactive else ""))
        except EOFError:
            break
    return "\n".join(lines)


def main(arguments: argparse.Namespace) -> int:
    interactive = sys.stdin.isatty()
    screen = Screen(live="output" not in arguments, quotes_strings=True)
    images = ImageFolder(arguments.images)
    with command_session(arguments, screen) as session:
        if interactive:
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 (gives input() its line editing)
            write(
                sys.stderr, f"stepbox {stepbox.__version__}. Ctrl-C stops a step, Ctrl-D leaves.\n"
            )
        while True:
            try:
                step = _read_step(interactive)
                if step.strip() in _FAREWELLS:
                    return Exit.OK
                if step.strip():
                    result = session.run(step)
                    screen.show(result)
                    images.save(result.images, screen)
                    screen.end_line()
            except EOFError:
                write(sys.stderr, "\n" if interactive else "")
                return Exit.OK
            except KeyboardInterrupt:
                if not interactive:
                    raise
                write(sys.stderr, "\nKeyboardInterrupt\n")
