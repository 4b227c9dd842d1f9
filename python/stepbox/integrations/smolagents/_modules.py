"""The user's own modules, which the host finds through a `sys.path` that workers do not have."""

import os
import site
import sys
from collections.abc import Iterable
from importlib.util import find_spec

from smolagents.local_python_executor import InterpreterError


def require_installed(patterns: Iterable[str]) -> None:
    """LocalPythonExecutor's check, without that class, which a program may replace by ours."""
    packages = dict.fromkeys(pattern.partition(".")[0] for pattern in patterns if pattern != "*")
    if missing := [name for name in packages if find_spec(name) is None]:
        raise InterpreterError(
            f"Non-installed authorized modules: {', '.join(missing)}. Install them, or take them "
            "off the list."
        )


def own_modules(patterns: Iterable[str]) -> dict[str, str]:
    """The file of each authorized top-level module that is not installed. Nothing is imported."""
    installed = (*site.getsitepackages(), site.getusersitepackages())
    files = {}
    for name in {pattern.partition(".")[0] for pattern in patterns} - sys.stdlib_module_names:
        try:
            spec = find_spec(name) if name.isidentifier() else None
        except (ImportError, ValueError):
            continue
        if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
            continue
        if not spec.origin.startswith(tuple(os.path.join(folder, "") for folder in installed)):
            files[name] = os.path.abspath(spec.origin)
    return files


def readable_part(file: str) -> str:
    """A package's folder, or a plain module's file alone."""
    return os.path.dirname(file) if os.path.basename(file).startswith("__init__.") else file
