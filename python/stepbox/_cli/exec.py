"""stepbox exec"""

import argparse

from stepbox._cli.options import add_single_session_arguments
from stepbox._cli.saved_sessions import add_saving_arguments, command_session
from stepbox._cli.script import script_exit_code, standard_input
from stepbox._cli.terminal import Screen, write_json
from stepbox._host.commands import run_command
from stepbox._host.session import driver_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -c LINE\n       %(prog)s [options] PROGRAM [ARG]..."
    parser.add_argument("-c", dest="line", metavar="LINE", help="run this line in the shell")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="PROGRAM", help="options go before it"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_saving_arguments(parser)
    add_single_session_arguments(parser, images=False)
    parser.set_defaults(shell=True)
    parser.epilog = (
        "The command gets this one's standard input. Its output is shown whole, and is cut only "
        "with --output or --json. The exit code is its own, 128 plus a signal's number, 126 or 127 "
        "if it cannot start, 2 for wrong usage, 3 if a limit stopped it, or 4 if no sandbox could "
        "be made."
    )


def main(arguments: argparse.Namespace) -> int:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if bool(words) == (arguments.line is not None):
        raise ValueError("give either a PROGRAM with its arguments, or -c LINE")
    screen = Screen(live=not arguments.json and "output" not in arguments)
    with command_session(arguments, screen) as session, standard_input() as stdin:
        result = run_command(session, driver_of(session), words or arguments.line, stdin)
    if arguments.json:
        write_json(result.to_dict())
    else:
        # The exit code says it all, unless the sandbox has something to add.
        error = result.error
        is_plain = error is not None and error.cause == "exit" and str(error) == error.message
        screen.show(result._replace(error=None) if is_plain else result)
    return script_exit_code(result)
