"""One line of help for the mistakes that come from not knowing where the code runs."""

from __future__ import annotations

import re
import sys

from stepbox._guest import startup
from stepbox._guest.advice import near_keys, origin, paths, refusals
from stepbox._guest.display import state
from stepbox._guest.tools import registry

_NO_INPUT = "Nobody can type an answer to input() here. Use the variables and tools instead."
_NO_NOTEBOOK = "This is plain Python, not a notebook: there are no % or ! commands."
_NO_FENCES = "Send only the code, without the ``` lines around it."
_NO_DISPLAY = "This is plain Python, not a notebook. Use print()."
_NO_INSTALLING = "Packages cannot be installed from here, so use one that is there."
_INSTALL = 'To install a package, use subprocess.run(["pip", "install", NAME]).'
_NO_PIP = f"{_NO_INSTALLING} Leave this line out."
_PIP = re.compile(r"\s*[!%](python3? -m )?pip")
_NO_MEMORY = "Work on the data in pieces, or delete variables that are no longer needed."


def for_error(error: BaseException, line: str) -> tuple[str, bool]:
    """The advice, and whether confinement caused the error. `line` is the failed line's source."""
    try:
        refusal = refusals.explain(error)
        if refusal and _PIP.match(line) and not startup.confinement.processes:
            return _NO_PIP, True
        return refusal or _by_type(error, line.strip()), bool(refusal)
    except Exception:  # The code's objects can do anything, and the traceback matters more.
        return "", False


def _by_type(error: BaseException, line: str) -> str:
    match error:
        case KeyError():
            return near_keys.suggest(error) or ""
        case _ if origin.is_tool(error):
            return ""
        case EOFError(args=("EOF when reading a line",)):  # Nothing else marks it as input()'s.
            return _NO_INPUT
        case SyntaxError() if line.startswith(("!pip", "%pip", "pip install")) and _installing():
            return _installing()
        case SyntaxError() if line.startswith(("%", "!")) and line[1:].lstrip("%")[:1].isalpha():
            return "" if state.in_notebook else _NO_NOTEBOOK
        case SyntaxError() if line.startswith("```"):
            return _NO_FENCES
        case NameError(name="display"):
            return _NO_DISPLAY
        case ModuleNotFoundError(name=str(name)) if name in registry.built_in_namespaces:
            return f"{name} is already defined. Do not import it."
        case AttributeError() if hidden := _hidden_namespace(error):
            return (
                f"The code has bound the name {hidden} to something else than the namespace of "
                f"functions. `del {hidden}` brings that back."
            )
        case ModuleNotFoundError(name=str(name)) if "." not in name:
            return _installing()
        case TypeError() if _is_from_awaiting(error):
            return _plain_tool(line)
        case MemoryError() if line:
            return _NO_MEMORY
    is_from_library = type(error).__module__ not in ("builtins", "__main__")
    return paths.for_missing(error, line) if isinstance(error, OSError) or is_from_library else ""


def _hidden_namespace(error: AttributeError) -> str:
    variables = vars(sys.modules["__main__"])
    for name, namespace in registry.built_in_namespaces.items():
        if variables.get(name, namespace) is error.obj is not namespace:
            return name
    return ""


def _installing() -> str:
    policy = startup.confinement
    if "syscalls" not in policy.protections:
        return ""
    has_network = policy.network or policy.has_host_list
    return _INSTALL if policy.processes and has_network else _NO_INSTALLING


def _is_from_awaiting(error: TypeError) -> bool:
    """Raised by `await` itself, or by asyncio as it makes a task."""
    from opcode import opmap

    entry = origin.innermost(error)
    return entry is not None and (
        entry.tb_frame.f_code.co_code[entry.tb_lasti] == opmap["GET_AWAITABLE"]
        or entry.tb_frame.f_code.co_name.endswith("ensure_future")
    )


def _plain_tool(line: str) -> str:
    for name in re.findall(r"(?<![\w.])(\w+)\(", line):
        if registry.is_tool(name):
            return (
                f"The tool {name} has run, but it is a plain function: call it without await. "
                f"For calls at the same time, await asyncio.to_thread({name}, ...)."
            )
    return ""
