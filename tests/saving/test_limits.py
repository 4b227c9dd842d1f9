"""What a save reports as whole loads under the same limits, in about the memory that it took."""

import io
import pickle
import random

import pytest

import stepbox
from server import Server

LIMITS = stepbox.Limits(memory="100MiB", timeout=60)
slow = pytest.mark.slow
_POINTS = "class P:\n def __init__(self, n): self.x = self.y = n\n"
# Each fits the limit, and would not once it had been through plain pickle.
TIGHT = {
    "bytes": ("x = b'x' * (60 << 20)", "len(x) == 60 << 20"),
    "one number many times": ("x = [0.5] * 6_000_000", "sum(x) == 3e6"),
    "text": ("x = 'x' * (60 << 20)", "len(x) == 60 << 20"),
    "bytearray": ("x = bytearray(b'x') * (60 << 20)", "len(x) == 60 << 20"),
    "instances": (_POINTS + "x = [P(n) for n in range(200_000)]", "x[-1].y == 199_999"),
    "untouched zeros": (
        "import numpy as np\nx = [np.zeros(5_000_000) for _ in range(4)]; x[3][-1] = 1",
        "x[3][-1] == 1",
    ),
    "views": (
        "import numpy as np\nbase = np.ones(2_000_000); x = [base[n:] for n in range(50)]",
        "x[49].sum() == 1_999_951",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * (n > 0)) for n, name in enumerate(TIGHT)]
)
def test_a_session_near_its_memory_limit_loads_whole(saved, load, name):
    setup, check = TIGHT[name]
    _, report = saved(setup, limits=LIMITS)
    assert (report.lost, report.warnings) == ({}, [])
    result = load(limits=LIMITS).run(f"bool({check})")
    assert (result.value, result.warnings) == (True, [])


@slow
def test_a_variable_that_grows_too_much_is_reported_and_costs_no_other(saved, load):
    # The numbers are shared too little to be worth keeping so, and load as copies.
    setup = "note = ['kept']; x = [n + 0.5 for n in range(400_000)] * 8; x.append(note); last = 1"
    _, report = saved(setup, limits=LIMITS)
    assert report.lost == {"x": "it is in the file, but loads only under a higher Limits.memory"}
    result = load(limits=LIMITS).run("note, last, 'x' in dir()")
    assert result.value == (["kept"], 1, False)
    assert "x (it does not fit Limits.memory)" in result.warnings[0]
    result = load().run("len(x), x[-1] is note")
    assert (result.value, result.warnings) == ((3_200_001, True), [])


@slow
def test_a_server_whose_ceiling_leaves_no_room_still_gives_a_file_that_loads(path):
    with Server("--memory", "100MiB") as server, stepbox.connect(server.url) as pool:
        with pool.session() as session:
            session.run("note = 'kept'; x = b'x' * (60 << 20)").raise_for_error()
            session.run("y = [bytes([n]) * 3000 for n in range(256)]").raise_for_error()
            report = session.save(path)
        with pool.load(path) as loaded:
            names = loaded.run("[name for name in ('note', 'x', 'y') if name in globals()]").value
    assert "note" in names and {*names, *report.lost} == {"note", "x", "y"}


@slow
def test_unpicklable_names_do_not_each_cost_memory(saved):
    setup = "rows = [str(n) for n in range(100_000)]\n"
    setup += "for n in range(60): globals()[f'job{n}'] = [rows, (row for row in rows)]"
    _, report = saved(setup, limits=stepbox.Limits(memory="50MiB"))
    assert set(report.lost) == {f"job{n}" for n in range(60)}


@slow
def test_values_may_take_longer_to_load_than_one_step_has(saved, load):
    limits = stepbox.Limits(timeout=0.5)
    setup = "import time\nclass Slow:\n def __setstate__(self, state): time.sleep(0.4)\n"
    saved(setup + "all = [Slow() for _ in range(6)]\nfor each in all: each.a = 1", limits=limits)
    assert load(limits=limits).run("len(all)").value == 6


def test_many_small_files_load_under_the_same_disk_limit(saved, load, tmp_path):
    (tmp_path / "old" / "inner").mkdir(parents=True)
    for number in range(100):
        (tmp_path / "old" / "inner" / str(number)).write_text("a")
    limits = stepbox.Limits(disk="64KiB")
    _, report = saved("x = 1", limits=limits, workspace=tmp_path / "old")
    loaded = load(limits=limits)
    assert loaded.run("x").value == 1
    assert len(loaded.list_files()) == 100 - len(report.lost_files) > 0


def test_the_source_of_a_step_is_searched_once_for_all_its_functions(saved, load):
    """Counted by calls, which grew with the square of the functions."""
    counter = "class Count:\n def __reduce__(self): return exec, ({!r}, {{}})\n"
    start = "import sys; sys.calls = []; sys.setprofile(lambda *_: sys.calls.append(0))"
    counts = []
    for functions in 100, 400:
        listed = "\n".join(
            f"def f{n}(): pass\nfs.append((f{n}, lambda: 0))" for n in range(functions)
        )
        names = ", ".join(f"f{n}" for n in range(functions))
        saved(counter.format(start) + "fs = [Count()]", f"{listed}\ndel {names}")
        counts.append(load().run("import sys; sys.setprofile(None); len(sys.calls)").value)
    assert 1000 < counts[0] < counts[1] < 5 * counts[0]


def _value(rng, made, depth):
    if made and rng.random() < 0.2:
        return rng.choice(made)
    if depth == 0:
        size = rng.choice([0, 3, 300, 70_000])
        leaves = [None, True, 7, 300, 1 << 20, 1 << 70, 1 << 3000, 0.5, "é" * size, b"\x94h" * size]
        made.append(rng.choice([*leaves, bytearray(size), range(size), frozenset({size})]))
    else:
        items = [_value(rng, made, depth - 1) for _ in range(rng.choice([0, 1, 2, 3, 9]))]
        made.append(rng.choice([items, tuple(items), dict(enumerate(items))]))
    return made[-1]


def test_trimming_the_memo_changes_no_value_and_no_alias(session):
    rng, made, file = random.Random(0), [], io.BytesIO()
    pickler = pickle.Pickler(file, 5)
    for value in (values := [_value(rng, made, 3) for _ in range(40)]):
        pickler.dump(value)
    session.set_variables({"data": file.getvalue()})
    session.run("from stepbox._worker import trim_memo\nb = bytearray(data); n = trim_memo(b)")
    trimmed = session.run("bytes(b[:n])").value
    assert len(trimmed) < len(file.getvalue())
    for unpickler in pickle.Unpickler, pickle._Unpickler:
        readers = [unpickler(io.BytesIO(data)) for data in (file.getvalue(), trimmed)]
        whole, found = ([reader.load() for _ in values] for reader in readers)
        assert found == values and pickle.dumps(found) == pickle.dumps(whole)
    damage = """
import random; rng = random.Random(1)
for _ in range(3000):
    start = rng.randrange(200); b = bytearray(data[start * rng.randrange(2):][:rng.randrange(400)])
    for _ in range(3 * bool(b)):
        b[rng.randrange(len(b))] = rng.choice(b'\\x94\\x95\\x8d\\xffhjc\\0')
    assert trim_memo(b) <= len(b)
"""
    session.run("data = data[:1000]\n" + damage).raise_for_error()
