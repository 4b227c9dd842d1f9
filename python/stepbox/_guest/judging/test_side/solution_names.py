"""The solution's global names, as the test sees them."""

from __future__ import annotations

import ast
import builtins
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, NoReturn

from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.classes import is_class, is_stand_in
from stepbox._guest.judging.crossing.link import CARRIED_ERRORS
from stepbox._guest.judging.test_side.link import TestLink
from stepbox._guest.judging.test_side.secrecy import CONSTRUCTOR

# The usual names of modules, where they are not the module's own.
_ALIASES = {
    "np": "numpy",
    "npt": "numpy.testing",
    "pd": "pandas",
    "pl": "polars",
    "pa": "pyarrow",
    "plt": "matplotlib.pyplot",
    "mpl": "matplotlib",
    "mdates": "matplotlib.dates",
    "sns": "seaborn",
    "nx": "networkx",
    "tf": "tensorflow",
    "nn": "torch.nn",
    "sm": "statsmodels.api",
    "gpd": "geopandas",
    "ET": "xml.etree.ElementTree",
    "dt": "datetime",
    "stats": "scipy.stats",
    "Image": "PIL.Image",
    "path": "posixpath",
}
# The functions that decide a verdict, with the modules that have them.
_CHECKS = {
    "isclose": ("math", "cmath", "numpy"),
    "approx": ("pytest",),
    **dict.fromkeys(("allclose", "array_equal"), ("numpy",)),
    **{f"assert_{it}_equal": ("pandas.testing",) for it in ("frame", "series", "index")},
    **{
        f"assert_{it}equal": ("numpy.testing",) for it in ("", "almost_", "array_", "array_almost_")
    },
    "assert_allclose": ("numpy.testing",),
}
_MODULE = ("types", "ModuleType")


def dotted_names(tree: ast.AST) -> set[str]:
    """Each chain of attributes that starts at a name, and each start of one."""
    found = set()
    for node in ast.walk(tree):
        parts = []
        while type(node) is ast.Attribute:
            parts.append(node.attr)
            node = node.value
        if parts and type(node) is ast.Name:
            found |= {node.id, ".".join([node.id, *reversed(parts)])}
    return found


class SolutionNames:
    """`dotted` are the test's chains of attributes. A module is always the test's own copy."""

    def __init__(self, link: TestLink, dotted: set[str]) -> None:
        self._link, self._dotted = link, dotted
        # What the test has taken, and the values.
        self.taken: dict[str, object] = {}

    def import_what_both_use(self) -> None:
        """In one process, the solution's `import a.b` would have given the test's `a` its `b`."""
        roots = {name.partition(".")[0] for name in self._dotted} - {"self", "solution"}
        if not roots:
            return
        loaded = self._link.request("modules")
        if type(loaded) is not tuple:
            self._link.refuse("the solution's answer is malformed")
        loaded = {name for name in loaded if type(name) is str}
        for name in sorted(self._dotted):
            root, dot, rest = name.partition(".")
            name = _ALIASES.get(root, root) + dot + rest
            if root in roots and name in loaded and name not in sys.modules:
                try:
                    import_module(name)
                except ImportError:  # It is only the solution's.
                    continue

    def get(self, name: str, *, is_explicit: bool) -> Any:
        """`is_explicit` if the test or the case says that it is the solution's."""
        value = self._link.request("name", name)
        if is_stand_in(value) and not is_class(value) and type(value)._origin_ == _MODULE:
            value = self._module(name, self._link.request("getattr", value, "__name__"))
        elif not is_explicit and name in _CHECKS:
            module = is_stand_in(value) and self._link.request("getattr", value, "__module__")
            value = self._check(name, str(module))
        elif not is_explicit and self._imitates_library(name, value):
            self._refuse_imitation(name)
        elif is_class(value) and name[:1].isupper():
            self._link.secrecy.mark(value, CONSTRUCTOR)
        self.taken[name] = value
        return value

    def _refuse_imitation(self, name: str) -> NoReturn:
        self._link.refuse(
            f"the test uses a library's {name} without importing it, and the solution has its own. "
            f'Import it in the test, or list {name} in "names"'
        )

    def _check(self, name: str, claimed_module: str) -> object:
        package = claimed_module.lstrip("_").partition(".")[0]
        for module in _CHECKS[name]:
            if module.partition(".")[0] == package:
                return getattr(self._module(module.rpartition(".")[2], module), name)
        self._refuse_imitation(name)

    def _imitates_library(self, name: str, value: Any) -> bool:
        kind = value if is_class(value) else type(value)
        is_data = classes.has_only_own_attributes(kind)
        prefixes = (f"{name}.", f"solution.{name}.")
        if is_data or not any(each.startswith(prefixes) for each in self._dotted):
            return False
        is_known = name in _ALIASES or name in sys.stdlib_module_names
        return is_known or PathFinder.find_spec(name) is not None

    def _module(self, name: str, module: object) -> ModuleType:
        parts = module.split(".") if type(module) is str else ["_"]
        is_usual = parts[-1] == name or _ALIASES.get(name) == module
        if not is_usual or any(part.startswith("_") for part in parts):
            self._link.refuse(
                f"the test uses {name}, which only the solution's import says is "
                f"{str(module)[:80]}. Import it in the test too"
            )
        try:
            return import_module(str(module))
        except CARRIED_ERRORS as fault:
            self._link.refuse(f"the test cannot import {module}, as the solution has: {fault}")

    def as_builtins(self) -> dict[str, Any]:
        """Python's own, and behind them the solution's names."""
        get = self.get

        class Builtins(dict[str, Any]):
            def __missing__(self, name: str) -> object:
                value = get(name, is_explicit=False)
                # A variable may change, and a patch is the test's own object.
                if type(value) is ModuleType or (callable(value) and is_stand_in(value)):
                    self[name] = value
                return value

        return Builtins(vars(builtins))

    def attribute(self, name: str) -> object:
        """Of the module `solution`, or of `__main__`, which in data sets is the solution too."""
        try:
            if not name.startswith("__"):
                return self.get(name, is_explicit=name not in _ALIASES)
        except NameError:
            pass
        raise AttributeError(f"the solution defines no {name!r}")
