"""Samples, problems, references and pass@k."""

import itertools
import json
import subprocess
import sys

import pyarrow.parquet
import pytest

import cases
from cases.published import ADD, ROWS, SUBTRACT


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def command(*flags, code=0):
    arguments = [sys.executable, "-m", "stepbox", "batch", *map(str, flags)]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=240)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return {row["id"]: row for row in map(json.loads, done.stdout.splitlines())}, done.stderr


def test_each_problems_own_solution_is_judged(tmp_path):
    problems = write(tmp_path / "p", ({"task_id": name, **row[0]} for name, row in ROWS.items()))
    results, _ = command("--problems", problems, "--references", code=1)
    failed = {name: row["error"]["message"] for name, row in results.items() if not row["ok"]}
    assert sorted(failed) == ["LiveCodeBench method", "LiveCodeBench script", "verl"]
    assert all("no solution of its own" in message for message in failed.values())
    assert len(results) == len(ROWS)


def test_pass_at_k_is_the_share_of_all_draws_with_a_pass_also_when_resumed(batch, tmp_path):
    passes = {"a": [1, 0, 0, 0], "b": [1, 1, 0], "c": [0, 0, 0]}
    problem = ROWS["HumanEval"][0]
    problems = write(tmp_path / "p", ({"task_id": name, **problem} for name in "abcd"))
    samples = [
        {"task_id": name, "completion": f"    return a {'-+'[each]} b"}
        for name, outcomes in passes.items()
        for each in outcomes
    ]
    flags = "--problems", problems, "--pass-at", "1,2,4", "--resume"
    batch.write(samples[:3])
    batch.run(*flags)
    batch.write([*samples, {"task_id": "z", "completion": ""}])
    summary = batch.run(*flags, code=1)
    for k in (1, 2):
        draws = [[*map(any, itertools.combinations(each, k))] for each in passes.values()]
        assert f"\npass@{k} {sum(sum(each) / len(each) for each in draws) / 3:.3f}\n" in summary
    assert "pass@4 is unknown" in summary and "covers 3 of the 4 problems" in summary
    assert "leaves out 1 of the rows" in summary
    assert 'has no task "z"' in batch.results()[-1]["error"]["message"]
    write(problems, ({"task_id": name, **problem, "test": "check = id"} for name in "abcd"))
    assert "cannot resume" in batch.run(*flags, code=2)


def test_parquet_files_and_evalplus_names_for_mbpp(tmp_path):
    tables = {
        "p": [{"task_id": number, **ROWS["MBPP+"][0]} for number in (1, 2)],
        "s": [
            {"task_id": "Mbpp/1", "solution": f"```python\n{ADD}```"},
            {"task_id": "2", "solution": SUBTRACT},
        ],
    }
    for name, rows in tables.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name)
    results, _ = command(tmp_path / "s", "--problems", tmp_path / "p")
    assert {name: row["passed"] for name, row in results.items()} == {1: True, 2: False}


def test_wrong_usage_is_refused_and_the_problems_are_never_overwritten(tmp_path):
    problems = write(tmp_path / "p", [{"task_id": 1}])
    twice = write(tmp_path / "twice", [{"task_id": 1}, {"task_id": "1"}])
    for flags, words in [
        (["--references"], "goes with --problems"),
        (["--problems", problems], "IN is required"),
        ([problems, "--problems", twice], "line 1 has the id '1' too"),
        ([twice, "--problems", problems, "-o", problems, "--overwrite"], "is the input"),
    ]:
        assert words in command(*flags, code=2)[1]
    assert problems.read_text() == '{"task_id": 1}\n'


def test_what_looks_like_tests_is_judged_or_refused(batch):
    judged = [
        json.dumps([{"call": "add", "args": [2, 3], "returns": 5}]),
        ["assert add(2, 3) == 5"],
        "assert add(2, 3) == 5",
        {"fn_name": "add", "inputs": [[2, 3]], "outputs": [5]},
        [{"input": "2 3", "output": "5"}],
    ]
    refused = [[], "[{", [{"in": 1, "out": 2}], [[2, 3, 5]], {"tests": []}, ["add(2, 3) == 5"]]
    batch.write({"code": SUBTRACT, "cases": shape} for shape in judged + refused)
    batch.run(code=1)
    kinds = [row["error"]["kind"] for row in batch.results()]
    assert kinds == ["wrong_answer"] * len(judged) + ["input"] * len(refused)


def test_long_integers_and_integer_keys(batch):
    row = '{"code": "f = lambda: %s", "cases": [{"call": "f", "returns": %s}]}'
    pairs = [("-(10**5000 // 9) - 1", "-" + "1" * 4999 + "2"), ("{3: 2}", '{"3": 2}')]
    batch.write(row % pair for pair in [*pairs, ("1", "1" * 100_001)])
    batch.run(code=1)
    long, keyed, too_long = batch.results()
    assert long["ok"] and keyed["ok"] and "100,000 digits" in too_long["error"]["message"]


@pytest.mark.slow
def test_humaneval_samples_get_their_pass_at_k(batch, tmp_path):
    tasks = cases.public("humaneval") or pytest.skip("set HUMANEVAL to its .jsonl.gz file")
    batch.write(
        {"task_id": task["task_id"], "completion": completion}
        for task in tasks
        for completion in (task["canonical_solution"], "    raise SystemExit")
    )
    summary = batch.run("--problems", write(tmp_path / "p", tasks), "--pass-at", "1,2")
    assert summary.endswith("pass@1 0.500\npass@2 1.000\n")
