"""The magics by name, and the small ones. settings.py, shell.py and timing.py have the others."""

from __future__ import annotations

import glob
import inspect
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from stepbox._guest import startup
from stepbox._guest.display import functions
from stepbox._guest.display.publisher import publisher
from stepbox._guest.notebook import settings, shell, timing
from stepbox._guest.notebook.invocation import Invocation, UsageError
from stepbox._guest.notebook.rewriting import ends_with_semicolon
from stepbox._values.preview import preview

# Their arguments are Python, or a command that is filled in when it runs.
_NOT_EXPANDED = ("time", "timeit", "!", "!!")
_MARKUP = {name.lower(): name for name in ("HTML", "Javascript", "Latex", "Markdown", "SVG")}

# Where %cd has led.
_folders = [startup.workspace]


def run(frame: FrameType, *details: Any) -> Any:
    """What a rewritten line calls."""
    magic = Invocation(frame, *details)
    known, prefix = (_LINE_MAGICS, "%") if magic.body is None else (_CELL_MAGICS, "%%")
    if magic.name not in known:
        working = sorted(known.keys() - {"!", "!!", *settings.HARMLESS})
        names = ", ".join(prefix + name for name in working)
        raise UsageError(f"there is no magic {magic} here. These work: {names}.")
    if magic.name not in _NOT_EXPANDED:
        magic.arguments = magic.expand(magic.arguments)
    if magic.body == "":
        magic.warn(f"{magic} has an empty body, which IPython refuses.")
    return known[magic.name](magic)


def _cd(magic: Invocation) -> None:
    options, words = magic.options(magic.words(), "q")
    folder = " ".join(words) or "~"
    if folder == "-" and len(_folders) < 2:
        raise magic.mistake("has no previous folder to change to")
    os.chdir(_folders[-2] if folder == "-" else os.path.expanduser(folder))
    _folders.append(os.getcwd())
    if "-q" not in options:
        print(_folders[-1])


def _env(magic: Invocation) -> object:
    name = magic.arguments
    if not name:
        hides = re.compile("key|token|secret", re.IGNORECASE).search
        return {key: "<hidden>" if hides(key) else value for key, value in os.environ.items()}
    if "=" in name or " " in name:
        return _set_env(magic)
    if name not in os.environ:
        raise magic.mistake(f"found no environment variable {name}")
    return os.environ[name]


def _set_env(magic: Invocation) -> Any:
    name, separator, value = magic.arguments.partition("=" if "=" in magic.arguments else " ")
    if not separator or len(name.split()) != 1:
        raise magic.mistake("sets a variable by NAME=value or NAME value")
    os.environ[name.strip()] = value.strip()
    print(f"env: {name.strip()}={value.strip()}")


def _write_file(magic: Invocation) -> None:
    appends, paths = magic.options(magic.words(keeps_quotes=True), "a", "append", anywhere=True)
    if len(paths) != 1:
        raise magic.mistake("takes one file name, and -a to append")
    path = os.path.expanduser(paths[0][1:-1] if paths[0][0] in "'\"" else paths[0])
    action = ("Appending to" if appends else "Overwriting") if os.path.exists(path) else "Writing"
    with open(path, "a" if appends else "w", encoding="utf-8") as file:
        file.write(magic.body.removesuffix("\n") + "\n" if magic.body else "")
    print(action, path)


def _script_arguments(magic: Invocation, words: list[str]) -> Iterator[str]:
    """With wildcards filled in, except in a word that has quotes."""
    written = magic.words(keeps_quotes=True)
    pairs = zip(magic.words(), written, strict=True) if len(written) == len(magic.words()) else ()
    quoted = [word for word, text in pairs if "'" in text or '"' in text]
    for word in words:
        path = os.path.expanduser(word)
        if word in quoted:
            quoted.remove(word)
            yield path
        else:
            yield from glob.glob(path) or [re.sub(r"\\([][*!?\\])", r"\1", path)]


def _run_file(magic: Invocation) -> None:
    """As a script, whose variables then join the session's. With -i it shares them all along."""
    shares, words = magic.options(magic.words(), "i")
    if not words or words[0].lower().endswith((".ipy", ".ipynb")):
        raise magic.mistake("takes a plain Python file and its arguments here")
    path = os.path.expanduser(words[0])
    if not os.path.isfile(path) and os.path.isfile(path + ".py"):
        path += ".py"
    real_path = os.path.realpath(path)
    with open(path, "rb") as file:
        code = magic.compile(file.read(), "exec", real_path)
    plain_main, plain_argv, folder = sys.modules["__main__"], sys.argv, os.path.dirname(real_path)
    main = plain_main if shares else ModuleType("__main__")
    main.__file__ = path if shares else os.path.abspath(path)
    sys.argv, sys.modules["__main__"] = [path, *_script_arguments(magic, words[1:])], main
    sys.path.insert(0, folder)
    try:
        exec(code, vars(main))
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        sys.argv, sys.modules["__main__"] = plain_argv, plain_main
        if "__mp_main__" in sys.modules:  # multiprocessing's name for the same.
            sys.modules["__mp_main__"] = plain_main
        with suppress(ValueError):
            sys.path.remove(folder)
        own = ("__name__", "__file__", "__builtins__")
        magic.globals.update({name: each for name, each in vars(main).items() if name not in own})


def _who(magic: Invocation) -> None:
    """The arguments are the names of the types to list."""
    kinds = magic.arguments.split()
    rows = [
        name
        if magic.name == "who"
        else f"{name}: {type(value).__name__} = {' '.join(preview([value], 80)[1:-1].split())}"
        for name, value in sorted(magic.globals.items())
        if name[0] not in "_<" and (not kinds or type(value).__name__ in kinds)
    ]
    print(*rows or ["There are no such variables."], sep=" " if magic.name == "who" else "\n")


def _help(magic: Invocation) -> None:
    """`name?`, and `name??` with the source."""
    value = magic.evaluate(magic.arguments)
    print(f"Type: {type(value).__name__}\nString form: {preview(value, 200)}")
    with suppress(TypeError, ValueError):
        print(f"Signature: {magic.arguments}{inspect.signature(value)}")
    if magic.name == "pinfo2":
        with suppress(OSError, TypeError):
            return print(f"Source:\n{inspect.getsource(value).rstrip()}")
    print(f"Docstring:\n{inspect.getdoc(value) or '<no docstring>'}")


def _markup(magic: Invocation) -> None:
    from stepbox._guest.notebook import ipython_stand_in

    if magic.arguments:
        magic.warn(f"{magic} ignores its arguments here.")
    functions.display(getattr(ipython_stand_in, _MARKUP[magic.name])(magic.body))


class RichOutput(dict[str, Any]):
    """One captured output: its forms by MIME type."""

    @property
    def data(self) -> dict[str, Any]:
        return dict(self)

    def display(self) -> None:
        publisher.publish(self)

    _ipython_display_ = display


class CapturedIO:
    """What a cell under %%capture printed and displayed."""

    def __init__(self) -> None:
        self.stdout = self.stderr = ""
        self.outputs: list[RichOutput] = []

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)
        for bundle in self.outputs:
            publisher.publish(bundle)

    __call__ = show

    def __str__(self) -> str:
        return self.stdout


def _capture(magic: Invocation) -> None:
    words = magic.words(keeps_quotes=True)
    options, names = magic.options(words, "", "no-stdout", "no-stderr", "no-display", anywhere=True)
    if len(names) > 1:
        raise magic.mistake("takes one name to keep the output under")
    buffers = {
        name: io.StringIO() for name in ("stdout", "stderr") if f"--no-{name}" not in options
    }
    plain, outer = {name: getattr(sys, name) for name in buffers}, publisher.captured
    bundles: list[dict[str, Any]] = []

    def release() -> None:
        publisher.captured = outer
        vars(sys).update(plain)
        captured = CapturedIO()
        vars(captured).update({name: buffer.getvalue() for name, buffer in buffers.items()})
        captured.outputs = [RichOutput(bundle) for bundle in bundles]
        for name in names:
            magic.globals[name] = captured
            if ends_with_semicolon(magic.body or ""):  # IPython then discards the output.
                del magic.globals[name]

    publisher.at_step_end.append(release)
    vars(sys).update(buffers)
    if "--no-display" not in options:
        publisher.captured = bundles


def captures(value: object) -> bool:
    """Gives a cell's last value to %%capture, if that is in force."""
    if publisher.captured is not None:
        functions.show(value)
    return publisher.captured is not None


_LINE_MAGICS: dict[str, Callable[[Invocation], object]] = {
    "!": shell.system,
    **dict.fromkeys(("!!", "sx"), shell.output_lines),
    **dict.fromkeys(("cat", "cp", "ls", "mkdir", "mv", "pip", "rm", "rmdir"), shell.alias),
    **dict.fromkeys(settings.HARMLESS, settings.ignore),
    "time": timing.time_line,
    "timeit": timing.timeit,
    "cd": _cd,
    "pwd": lambda magic: os.getcwd(),
    "env": _env,
    "set_env": _set_env,
    "run": _run_file,
    **dict.fromkeys(("who", "whos"), _who),
    **dict.fromkeys(("pinfo", "pinfo2"), _help),
}
_CELL_MAGICS: dict[str, Callable[[Invocation], object]] = {
    "bash": shell.script,
    "sh": shell.script,
    "time": timing.time_cell,
    "timeit": timing.timeit,
    "writefile": _write_file,
    "file": _write_file,
    "capture": _capture,
    **dict.fromkeys(_MARKUP, _markup),
}
