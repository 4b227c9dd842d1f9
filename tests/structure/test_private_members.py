"""The front reaches no class's private members from outside that class."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "stepbox"
FRONT = sorted(
    path
    for pattern in ("_host/**/*.py", "_batch/*.py", "_cli/*.py", "_server/*.py", "**/ray.py")
    for path in PACKAGE.glob(pattern)
)
# A public class may show only public names, so these functions are the package's way into it.
WAYS_IN = {
    "session.py": {"driver_of", "session_around"},
    "async_session.py": {"async_session_around"},
    "attached.py": {"loss_of"},
    "pool.py": {"pool_around", "engines_of", "names_of", "ceilings_of", "policy_of"},
}


def members_of(tree):
    """The names that the classes in a module define."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for statement in kind.body:
            match statement:
                case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                    yield name
                case ast.Assign([ast.Name(name)]):
                    yield name
        for node in ast.walk(kind):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr


# As with a named tuple's _replace, the underscore of a record's member hides it only from users.
RECORDS = {
    name for path in PACKAGE.glob("_model/*.py") for name in members_of(ast.parse(path.read_text()))
}
# These belong to named tuples and to importlib.
STANDARD = {"_asdict", "_field_defaults", "_module_locks"}


def intrusions(source, ways_in=()):
    for top in ast.parse(source).body:
        if isinstance(top, ast.FunctionDef) and top.name in ways_in:
            continue
        allowed = RECORDS | STANDARD | set(members_of(top))
        for node in ast.walk(top):
            match node:
                case ast.Attribute(ast.Name("self" | "cls" | "tuple"), _):
                    pass
                case ast.Attribute(_, name) | ast.Call(
                    ast.Name("getattr"), [_, ast.Constant(name), *_]
                ):
                    is_private = name.startswith("_") and not name.endswith("__")
                    if name == "__new__" or (is_private and name not in allowed):
                        yield f"line {node.lineno}: {name}"


def test_the_front_keeps_out_of_private_members():
    found = {
        str(path.relative_to(PACKAGE)): list(
            intrusions(path.read_text(), WAYS_IN.get(path.name, ()))
        )
        for path in FRONT
    }
    assert "_host/session.py" in found
    assert {name: lines for name, lines in found.items() if lines} == {}


def test_integrations_import_no_private_module_but_the_extension():
    imported = {
        name
        for path in PACKAGE.glob("integrations/**/*.py")
        if not path.name.endswith("_worker.py")  # It runs in the worker.
        for name in re.findall(r"(?:from|import) (stepbox\._[\w.]+)", path.read_text())
    }
    assert imported == {"stepbox._host.extension"}


@pytest.mark.parametrize(
    "source",
    [
        "session._driver.close()",
        "Session.__new__(Session)",
        "getattr(pool, '_engines', None)",
        "class A:\n    def f(self):\n        self._session._turns.lock()",
    ],
)
def test_an_intrusion_is_found(source):
    assert list(intrusions(source))
