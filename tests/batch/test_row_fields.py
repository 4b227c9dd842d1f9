"""Rows with input, files, limits, a script or cases."""

import json

ADD = [{"stdin": "2 3\n", "stdout": "5\n"}, {"stdin": "2 2\n", "stdout": "4\n"}]
READ = "a, b = map(int, input().split())\n"


def test_a_row_brings_its_input_files_and_limits(batch):
    threaded = "import threading\nthreading.Timer(0.05, print, [__file__[-7:]]).start()\nexit(3)"
    batch.write(
        [
            {"code": "print(int(input()) * 2)", "stdin": "21\n"},
            {
                "steps": ["x = input()", "x + open('d/a').read()"],
                "stdin": "1",
                "files": {"d/a": "2"},
            },
            {"code": "for _ in range(999): pass", "limits": {"operations": 10}},
            {"code": threaded, "script": True},
            {"code": "1", "files": {"../outside": ""}},
        ]
    )
    batch.run(code=1)
    fed, steps, limited, script, escaping = batch.results()
    assert (fed["stdout"], steps["value"]) == ("42\n", "12")
    assert limited["error"]["kind"] == "operations"
    assert (script["ok"], script["exit_code"], script["stdout"]) == (False, 3, "main.py\n")
    assert escaping["error"]["kind"] == "input"


def test_fields_of_another_shape_are_still_ignored_but_with_a_warning(batch):
    others = [
        ("stdin", ["a"]),
        ("files", ["a.py"]),
        ("limits", "1 second"),
        ("limits", {"time": 1}),
        ("limits", {"timeout": -1}),
        ("script", "run.sh"),
        ("cases", 3),
        ("test_list", ["assert False"]),
    ]
    batch.write({"code": "6 * 7", name: value} for name, value in others)
    assert "8 rows had a field ignored" in batch.run()
    for row, (name, _) in zip(batch.results(), others, strict=True):
        [warning] = row["warnings"]
        assert (row["value"], "passed" in row) == (42, False)
        assert f'"{name}" was ignored' in warning


def test_judged_rows_are_summed_up_by_verdict_and_resume(batch):
    checker = {"checker": "check = lambda given, expected, output: 1 / 0"}
    rows = [
        {"code": READ + "print(a + b)", "cases": ADD},
        {"code": READ + "print(a * b)", "cases": ADD},
        {"code": "while True: pass", "cases": ADD, "limits": {"timeout": 0.1}, "stop_early": True},
        {
            "code": READ + "print(a + b + 1e-9)",
            "cases": ADD,
            "compare": "tokens",
            "tolerance": 1e-6,
        },
        {"code": "exit()", "cases": [{"test": "assert add(2, 3) == 5"}]},
        {"code": "1", "cases": [{"call": "f"}]},
        {"code": "1", "cases": ADD, "compare": checker},
    ]
    batch.write(rows[:3])
    batch.run()
    batch.write(rows)
    heading, *counts = batch.run("--resume", code=1).splitlines()
    assert "7 rows (3 from an earlier run)" in heading
    assert dict(line.split()[:2] for line in counts) == {
        "accepted": "2",
        "input": "2",
        "runtime_error": "1",
        "time_limit": "1",
        "wrong_answer": "1",
    }
    *judged, malformed, unchecked = batch.results()
    scores = [(row["ok"], row["passed"], row["score"]) for row in judged]
    assert scores == [(score == 1, score == 1, score) for score in (1, 0.5, 0, 1, 0)]
    assert [case["verdict"] for case in judged[2]["cases"]] == ["time_limit", "skipped"]
    assert judged[1]["error"]["message"] == "line 1: expected '5', got '6'"
    assert 'line 6: case 1: it has "call" but no "returns"' in malformed["error"]["message"]
    assert "ZeroDivisionError" in json.dumps(unchecked["error"]) and "score" not in unchecked
