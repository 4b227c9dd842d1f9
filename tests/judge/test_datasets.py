"""Public data sets' rows, replies with fences, and the trainers' rewards."""

import json
import os
import pickle
import random

import pytest
from markdown_it import MarkdownIt

import stepbox
from cases.published import ADD, HUMANEVAL, ROWS, SUBTRACT, livecodebench, packed
from stepbox.integrations.datasets import cases_of, code_of
from stepbox.integrations.trl import JudgeReward
from stepbox.integrations.verl import compute_score


@pytest.mark.parametrize(("row", "right", "wrong"), ROWS.values(), ids=ROWS)
def test_a_published_row_tells_a_right_solution_from_a_wrong_one(pool, row, right, wrong):
    given = cases_of({**row, "unused": None})
    verdict = pool.judge(right, given)
    assert verdict.passed, str(verdict)
    *earlier, last = [case.verdict for case in pool.judge(wrong, given).cases]
    assert set(earlier) <= {"accepted"} and last in ("wrong_answer", "runtime_error")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"question": "?"}, 'Its fields: "question"'),
        ({"input_output": ""}, "empty"),
        ({"input_output": '{"inputs": [], "outputs": []}'}, "at least one"),
        ({"input_output": '{"inputs": ["1"], "outputs": []}'}, "1 inputs and 0 outputs"),
        ({"input_output": '{"inputs": ["1"'}, "not JSON"),
        ({"input_output": {"inputs": [[1]], "outputs": [1]}}, "fn_name"),
        ({"test": "", "entry_point": "add"}, 'needs "prompt"'),
        ({**HUMANEVAL, "base_input": [], "assertion": ""}, "mbppplus"),
        ({"cases": ["add(2, 3) == 5"]}, "code that asserts"),
        ({"test_list": []}, "empty"),
        (livecodebench("functional", ("1", "1"), ("1", "1")), "names that function"),
        ({"public_test_cases": "[]", "private_test_cases": packed("[]")[:-8]}, "cut short"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused_with_the_cause(row, words):
    with pytest.raises(ValueError, match=words):
        cases_of(row)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_packed_tests_are_read_and_never_unpickled(tmp_path, protocol):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    row = {"public_test_cases": "[]"}
    tests = json.dumps([{"input": "é\\\n", "output": "1"}], ensure_ascii=False)
    [case] = cases_of({**row, "private_test_cases": packed(tests, protocol)})
    assert case["stdin"] == "é\\\n"
    with pytest.raises(ValueError, match="more than one string"):
        cases_of({**row, "private_test_cases": packed(Planted(), protocol)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("x = 1", "x = 1"),
        ("```sh\npip\n```\nThen:\n```python\nx = 1\n```\nIt prints:\n```\n1\n```", "x = 1\n"),
        ("</think>```Python\r\nx = 1\r\n```</answer>", "x = 1\r\n"),
        ("```python\nx = 1```", "x = 1"),
        ("1. Do:\n    ```py\n    if x:\n        y\n    ```", "if x:\n    y\n"),
        ("```python\ncut = (", "cut = ("),
        ("    return 1\n```\nThat is all.", "    return 1\n"),
        ('def f():\n    """Use:\n    ```python\n    f()\n    ```\n    """\n', None),
        (
            [{"role": "user", "content": "?"}, {"role": "assistant", "content": "```\nx\n```"}],
            "x\n",
        ),
        ([{"role": "assistant", "content": [{"type": "text", "text": "x"}]}], "x"),
        ([{"role": "assistant", "content": None}], ""),
    ],
)
def test_the_code_of_a_reply(reply, code):
    assert code_of(reply) == (reply if code is None else code)


def test_closed_blocks_are_read_as_commonmark_reads_them():
    chooser, parser = random.Random(0), MarkdownIt()

    def block(language):
        fence, indent = chooser.choice(["```", "````", "~~~"]), " " * chooser.randrange(4)
        lines = ["x = 1", "    y", "", "s = '```'", "        ```", "~~", "```" * (fence != "```")]
        body = "".join(f"{indent}{line}\n" for line in chooser.sample(lines, 3))
        return f"Some `text`.\n\n{indent}{fence}{language}\n{body}{indent}{fence}\n"

    for _ in range(300):
        languages = ["python", *chooser.choices(["python", "", "cpp", "text a=1"], k=3)]
        reply = "".join(map(block, chooser.sample(languages, 4)))
        blocks = [token.content for token in parser.parse(reply) if token.info == "python"]
        assert code_of(reply) == blocks[-1], reply


def test_trls_reward_reads_the_columns_and_survives_pickling():
    row, _, _ = ROWS["HumanEval"]
    replies = ["    return a + b", f"```python\nfrom __future__ import annotations\n{ADD}```"]
    replies += [SUBTRACT, "\0\ud800", "#" * (5 << 20)]
    columns = {name: [value] * len(replies) for name, value in row.items()}
    columns |= {"prompts": columns.pop("prompt"), "trainer_state": object()}
    with JudgeReward() as reward:
        assert reward(completions=replies, **columns) == [1, 1, 0, 0, 0]
        with pickle.loads(pickle.dumps(reward)) as copy:
            assert (copy.__name__, copy(completions=replies, **columns)[0]) == ("judge", 1)


def test_a_rewards_mistakes_raise(pool):
    with pytest.raises(TypeError, match="timeout"):
        JudgeReward(timeout=1)
    with pytest.raises(TypeError, match="url"):
        pickle.dumps(JudgeReward(pool=pool))
    with pytest.raises(ValueError, match="no column 'tests'"):
        JudgeReward(pool=pool, column="tests")(completions=[ADD], cases=[[]])
    with pytest.raises(ValueError, match="cannot run"):
        JudgeReward(pool=pool, column="tests")(completions=[ADD], tests=["assert ("])


def test_verls_reward_gives_the_share_or_all_or_nothing(pool):
    truth = json.dumps({"inputs": ["1", "2"], "outputs": ["1.0", "3"]})
    given = {"data_source": "taco", "ground_truth": truth, "extra_info": {}, "pool": pool}
    assert compute_score(solution_str="print(input())", reward_router_address=None, **given) == 0.5
    assert compute_score(solution_str="print(input())", partial_credit=False, **given) == 0
    assert compute_score(solution_str="print(input())", compare="exact", **given) == 0
    slow = "import time\nwhile time.process_time() < 1: pass\nprint(input())"
    assert compute_score(solution_str=slow, limits={"timeout": 0.05}, **given) == 0
    assert compute_score("", "import sys; sys.exit(0)", ["assert add(2, 3) == 5"], pool=pool) == 0


def test_only_cases_from_json_take_a_text_key_for_a_number(pool):
    given = [{"call": "f", "returns": {"3": {"null": 1}}}]
    assert not pool.judge("def f(): return {3: {None: 1}}", given)
    assert pool.judge("def f(): return {3: {None: 1}}", cases_of({"cases": given}))
    assert not pool.judge("f = lambda: {3: 0, '3': {None: 1}}", cases_of({"cases": given}))
    checker = {"checker": "check = lambda given, expected, output: expected == output"}
    assert stepbox.judge(
        "f = lambda: {'3': {'null': 1}}", cases_of({"cases": given}), compare=checker
    )
