"""The `stepbox` command. docs/reference/cli.md is its manual."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import stepbox
from stepbox._cli.terminal import CannotWrite, Exit, complain
from stepbox._host.observe import log

# Each is a module here with add_arguments(parser) and main(arguments) -> exit code.
_COMMANDS = {
    "run": "run files or code as the steps of one session",
    "exec": "run one command in a session that has a shell",
    "repl": "type steps into a session",
    "check": "find what is wrong with code, without running it",
    "doctor": "try each protection on this machine",
    "batch": "run a file of programs, each in a session of its own",
    "mcp": "serve sessions to an MCP client on standard input and output",
    "serve": "serve sessions over HTTP: to stepbox.connect, SandboxFusion's clients and MCP's",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stepbox", description=stepbox.__doc__)
    parser.add_argument("--version", action="version", version=f"stepbox {stepbox.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"stepbox._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main, parser=command)
    return parser


def _raise_descriptor_limit() -> None:
    """Each session holds several, and the usual soft limit is 1,024."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _give_up(error: OSError) -> Exit:
    # Python would complain again when it flushes the broken stream at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return Exit.BROKEN_PIPE
    complain(str(error))
    return Exit.IO_ERROR


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _parser(words[0] if words else None)
    if not words:
        parser.print_help(sys.stderr)
        return Exit.USAGE
    if words[0] not in _COMMANDS and (words[0] == "-c" or words[0].endswith(".py")):
        parser.error(f"a command must come first, as in: stepbox run {words[0]} ...")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        arguments.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    # The other commands show each failure themselves.
    log.silent_without_handlers = arguments.command not in ("mcp", "serve")
    if arguments.command in ("batch", "mcp", "serve"):
        _raise_descriptor_limit()
    try:
        code: int = arguments.main(arguments)
        sys.stdout.flush()
    except ValueError as mistake:
        complain(str(mistake))
        return Exit.USAGE
    except stepbox.SandboxError as fault:
        complain(str(fault))
        return Exit.NO_SANDBOX
    except KeyboardInterrupt:
        complain("interrupted")
        return Exit.INTERRUPTED
    except CannotWrite as carrier:
        return _give_up(carrier.args[0])
    except OSError as error:
        return _give_up(error)
    return code
