import json
import os
import pty
import resource
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_humaneval_has_164_passes(batch, humaneval):
    assert "164 ok, 0 failed" in batch.run("--jobs", 2)
    assert [row["id"] for row in batch.results() if row["ok"]] == humaneval


def test_each_row_has_a_session_of_its_own_and_failures_are_counted_by_kind(batch):
    codes = ["x = 6 * 7\nprint('hi')\nx", "x", "1 / 0", "10 ** 10 ** 8", "import os\nos._exit(1)"]
    batch.write({"code": code} for code in [*codes, "import json", "for _ in range(999): pass"])
    summary = batch.run("--jobs", 1, "--imports", "os", "--operations", 100)
    first, *rest = batch.results()
    assert (first["id"], first["ok"], first["value"], first["stdout"]) == (None, True, 42, "hi\n")
    kinds = ["exception", "exception", "int_size", "crash", "policy", "operations"]
    assert [row["error"]["kind"] for row in rest] == kinds
    heading, *counts = summary.splitlines()
    assert heading.endswith("1 ok, 6 failed")
    assert dict(map(str.split, counts)) == {kind: str(kinds.count(kind)) for kind in kinds}


def test_steps_share_a_session_and_the_first_failure_decides(batch):
    crashing = ["x = [1]", "x.clear()\n__import__('os').abort()", {"code": "x"}]
    batch.write([{"steps": crashing}, {"steps": ["x = 1", "x + 1"]}])
    batch.run()
    crashed, good = batch.results()
    assert (crashed["ok"], crashed["error"]["kind"]) == (False, "crash")
    assert [step["value"] for step in crashed["steps"]] == [None, None, [1]]
    assert (good["ok"], good["value"]) == (True, 2)


def test_rows_that_share_an_id_all_run(batch):
    batch.write({"id": "task", "code": "1"} for _ in range(3))
    assert "2 rows repeated an id" in batch.run()
    assert [row["line"] for row in batch.results()] == [1, 2, 3]


def test_any_value_and_any_text_give_one_line_of_strict_printable_json(batch):
    values = [
        "float('nan')",
        "10 ** 5000",
        "chr(0xD800) + '\\x7f\\u2028'",
        "{(1, 2): b'\\xff'}",
        "object()",
    ]
    deep = "x = []\nfor _ in range(5000): x = [x]\nx"
    codes = [*values, deep, "x = []\nx.append(x)\nx", "print('\\x1b[2J\\r')"]
    batch.write({"code": code} for code in codes)
    batch.run()
    lines = batch.output.read_text().splitlines()
    assert len(lines) == len(codes)
    for line in lines:
        assert line.isprintable()
        assert json.loads(line, parse_constant=pytest.fail)["ok"]


def test_results_are_written_as_they_finish(batch, gate):
    process = batch.start("--jobs", 2, *gate.flags, source="-", stdin=subprocess.PIPE)
    for row in ({"id": "slow", "code": gate.code}, {"id": "quick", "code": "1"}):
        print(json.dumps(row), file=process.stdin, flush=True)
    batch.wait_for_results(1)
    assert [row["id"] for row in batch.results()] == ["quick"]
    gate.open()
    batch.finish(process)
    assert len(batch.results()) == 2


def test_no_row_is_read_before_a_job_is_free(batch, gate):
    """So memory does not grow with the input: a pipe that feeds it fills up."""
    reading, writing = os.pipe()
    batch.start("--jobs", 1, *gate.flags, source="-", stdin=reading)
    os.close(reading)
    row = json.dumps({"code": gate.code}).encode() + b"\n"
    with open(writing, "wb", buffering=0) as pipe:
        pipe.write(row)
        batch.wait_until(gate.arrivals)
        os.set_blocking(writing, False)
        assert any(pipe.write(row) is None for _ in range(2000))


def test_many_jobs_fit_under_a_low_soft_limit_on_open_files(batch, gate):
    def lower_the_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))

    batch.write({"code": gate.code} for _ in range(20))
    process = batch.start("--jobs", 20, *gate.flags, preexec_fn=lower_the_limit)
    batch.wait_until(lambda: gate.arrivals() == 20 or process.poll() is not None)
    gate.open()
    assert "20 ok" in batch.finish(process)


def test_a_terminal_gets_a_progress_bar(batch, gate):
    batch.write([{"code": "1 / 0"}, {"code": gate.code}])
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        process = batch.start(*gate.flags, stderr=terminal)
        os.close(terminal)
        text = b""
        while b"1/2  1 failed" not in text:
            text += shown.read(1000)
        gate.open()
        assert process.wait(60) == 0


def test_results_go_to_standard_output_by_default():
    done = subprocess.run(
        [sys.executable, "-m", "stepbox", "batch", "-", "--preload", "fractions"],
        input=json.dumps({"code": "import sys\n'fractions' in sys.modules"}),
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["value"] is True


def test_a_full_disk_ends_the_run_with_its_cause(batch):
    batch.write([{"code": "1"}])
    batch.output = "/dev/full"
    assert "No space left" in batch.run(code=2)
