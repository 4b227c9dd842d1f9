"""What ordinary code expects of the machine around it, and of the environment's own files."""

import ctypes.util
import shutil
import sysconfig
import venv
from pathlib import Path
from zoneinfo import TZPATH

import pytest

import stepbox

OFFSET = "import datetime\ndatetime.datetime(2024, 1, 1).astimezone().utcoffset().total_seconds()"


def test_the_code_has_the_hosts_time_zone_unless_the_policy_gives_another(monkeypatch, tmp_path):
    kolkata = next(path for folder in TZPATH if (path := Path(folder, "Asia/Kolkata")).exists())
    zones = {"Asia/Tokyo": 9, "EST5EDT": -5, f":{shutil.copy(kolkata, tmp_path)}": 5.5}
    for zone, hours in zones.items():
        monkeypatch.setenv("TZ", zone)
        assert stepbox.run(OFFSET).value == hours * 3600
    assert stepbox.run(OFFSET, policy=stepbox.Policy(env={"TZ": "UTC"})).value == 0


@pytest.mark.parametrize("name", ["c", "m", "stdc++", "no_such_library"])
def test_ctypes_finds_the_libraries_that_it_finds_in_the_host(session, name):
    result = session.run(f"from ctypes.util import find_library\nfind_library({name!r})")
    assert (result.error, result.stderr, result.value) == (None, "", ctypes.util.find_library(name))


@pytest.mark.heavy
def test_numba_compiles_a_steps_function_that_asks_for_a_cache(make_session):
    pytest.importorskip("numba")
    session = make_session(limits=stepbox.Limits(timeout=200))
    for factor in (2, 3):
        result = session.run(f"""
import numba
factor = {factor}
@numba.njit(cache=True)
def scale(x): return factor * x
@numba.vectorize(["int64(int64)"], cache=True)
def shift(x): return factor + x
scale(7), int(shift(7))""")
        assert (result.error, result.value) == (None, (7 * factor, 7 + factor))


def make_environment(prefix):
    """Its site folder."""
    venv.create(prefix, symlinks=True)
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": prefix}))


@pytest.mark.parametrize(
    ("name", "mark", "is_shared"),
    [("venv", None, False), ("project", "pyproject.toml", True), (".local", None, True)],
)
def test_packages_data_in_the_share_folder_can_be_read(tmp_path, name, mark, is_shared):
    prefix = tmp_path / name
    site = make_environment(prefix)
    if mark:
        (prefix / mark).touch()
    files = ["map-tiles/providers.json", "map-tiles/token", "other/data", "jupyter/kernel.json"]
    for file in files:
        (prefix / "share" / file).parent.mkdir(parents=True, exist_ok=True)
        (prefix / "share" / file).touch()
    (site / "map_tiles-1.0.dist-info").mkdir()
    (site / "map_tiles-1.0.dist-info/RECORD").write_text(f"../../../share/{files[0]},sha256=x,0\n")
    with stepbox.Pool(python=prefix / "bin/python") as pool:
        session = pool.session()
        readable = [file for file in files if session.run(f"open('{prefix}/share/{file}')").ok]
    assert readable == (files[:1] if is_shared else files[:3])


def test_a_missing_module_has_its_line_though_sys_path_cannot_all_be_listed(session, tmp_path):
    error = session.run(f"import sys\nsys.path.append('{tmp_path}')\nimport no_such_module").error
    assert (error.type, error.line) == ("ModuleNotFoundError", 3)
