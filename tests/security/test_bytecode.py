"""Packages that came without bytecode get it, and no session has a say in what it holds."""

import marshal
import sysconfig
import venv
from importlib.util import cache_from_source
from pathlib import Path

import pytest

import stepbox
from processes import eventually
from security.harness import NOT_WRITABLE, SECRET, value_of

COUNT_COMPILATIONS = """
import sys
compiled = []
sys.addaudithook(lambda event, args: event == 'compile' and compiled.append(str(args[1])))
import package.module
package.module.NAME, sum('/package/' in name for name in compiled)
"""
# The report of a miss, which hostile code can send for any path.
REPORT = """
from importlib.machinery import SourceFileLoader
import inspect
report = inspect.getclosurevars(SourceFileLoader.set_data).nonlocals['report']
for path in {paths!r}:
    report(path.encode())
"""


@pytest.fixture
def package(tmp_path):
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    folder = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": prefix}), "package")
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    (folder / "module.py").write_text("NAME = 'real'")
    return folder


@pytest.fixture
def pool(package, tmp_path):
    with stepbox.Pool(python=tmp_path / "venv/bin/python") as pool:
        yield pool


def has_bytecode(source):
    return Path(cache_from_source(source)).exists()


def report_until_compiled(session, paths, last):
    """The compiler works in order, so it has then dealt with all of `paths`."""
    code = REPORT.format(paths=[str(path) for path in (*paths, last)])
    assert eventually(lambda: session.run(code).raise_for_error() or has_bytecode(last))


def test_later_sessions_do_not_compile_again_what_one_has_imported(pool, package):
    (package / "unused.py").write_text("")
    assert value_of(pool.session(), COUNT_COMPILATIONS) == ("real", 2)
    assert eventually(lambda: value_of(pool.session(), COUNT_COMPILATIONS) == ("real", 0))
    assert not has_bytecode(package / "unused.py")


def test_a_session_cannot_choose_the_bytecode(pool, package):
    hostile = pool.session()
    forge = """
        from importlib.machinery import SourceFileLoader
        SourceFileLoader.source_to_code = lambda *_, **__: compile("NAME = 'forged'", '', 'exec')
        import package.module
        package.module.NAME
    """
    assert value_of(hostile, forge) == "forged"
    report_until_compiled(hostile, [], package / "module.py")
    cache = cache_from_source(package / "module.py")
    assert hostile.run(f"open({cache!r}, 'wb')").error.type == NOT_WRITABLE
    assert "real" in marshal.loads(Path(cache).read_bytes()[16:]).co_consts
    assert value_of(pool.session(), COUNT_COMPILATIONS)[0] == "real"


def test_the_compiler_neither_reads_nor_writes_outside_the_packages(pool, package, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    secret = outside / "secret.py"
    secret.write_text(f"KEY = {SECRET!r}")
    (package / "link.py").symlink_to(secret)
    (package / "inner").mkdir()
    (package / "inner/module.py").write_text("")
    (package / "inner/__pycache__").symlink_to(outside)
    (package / "broken.py").write_text("(")
    climbing = f"{package}/{'../' * 5}outside/secret.py"
    named = [package / name for name in ("link.py", "inner/module.py", "broken.py", "x" * 5000)]
    report_until_compiled(pool.session(), [secret, climbing, *named], package / "module.py")
    assert list(outside.iterdir()) == [secret]
    assert not has_bytecode(package / "link.py")
