"""stepbox run"""

import argparse

from stepbox._cli.images import ImageFolder
from stepbox._cli.options import add_single_session_arguments
from stepbox._cli.saved_sessions import add_saving_arguments, command_session
from stepbox._cli.script import ScriptCommand, add_script_argument, script_exit_code
from stepbox._cli.sources import SourceFile, add_step_arguments
from stepbox._cli.terminal import Exit, Screen, exit_code, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_step_arguments(parser)
    add_script_argument(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each step")
    add_saving_arguments(parser)
    add_single_session_arguments(parser)
    parser.epilog = (
        "Output is shown whole, and is cut only with --output or --json. "
        "Every step runs, even after one has failed. Exit codes, by the first step that failed: "
        "0 none did, 1 the code raised or was refused, 2 wrong usage or an unreadable file, "
        "3 a limit or a crash stopped it, 4 no sandbox could be made. With --script it is the "
        "script's own, 128 plus a signal's number, or 3 if a limit stopped it."
    )


def main(arguments: argparse.Namespace) -> int:
    # Output can be cut to its head and tail only once the step has ended.
    screen = Screen(live=not arguments.json and "output" not in arguments)
    return (_run_steps if arguments.script is None else _run_script)(arguments, screen)


def _run_script(arguments: argparse.Namespace, screen: Screen) -> int:
    if arguments.steps:
        raise ValueError("--script runs one program, so give no steps beside it")
    script, images = ScriptCommand(arguments.script), ImageFolder(arguments.images)
    with command_session(arguments, screen) as session:
        result = script.run(session)
    if arguments.json:
        write_json(result.to_dict())
    else:
        # A script that exited has said for itself what went wrong.
        has_exited = result.exit_code is not None and result.exit_code >= 0
        screen.show(result._replace(error=None) if has_exited else result)
    if not arguments.json or arguments.images is not None:
        images.save(result.images, screen)
    return script_exit_code(result)


def _run_steps(arguments: argparse.Namespace, screen: Screen) -> int:
    # All are read first, so that a bad file runs nothing.
    steps = [step.read() if isinstance(step, SourceFile) else step for step in arguments.steps]
    if not steps:
        raise ValueError("nothing to run: give a FILE, - for standard input, or -c CODE")
    images = ImageFolder(arguments.images)
    code = Exit.OK
    with command_session(arguments, screen) as session:
        for number, (step, given) in enumerate(zip(steps, arguments.steps, strict=True), 1):
            result = session.run(step)
            if arguments.json:
                write_json(result.to_dict())
            else:
                screen.show(result)
                if not result.ok and len(steps) > 1 and isinstance(given, SourceFile):
                    screen.remark(f"stepbox: step {number} is {given.name}")
            if not arguments.json or arguments.images is not None:
                images.save(result.images, screen)
            code = code or exit_code(result)
    return code
