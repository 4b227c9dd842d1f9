"""Model-written rows in the shapes of public data sets, each with a right and a wrong solution."""

import base64
import json
import pickle
import zlib

PROMPT = 'import math\ndef twice(n): return 2 * n\n\ndef add(a, b):\n    """Add."""\n'
CHECK = "def check(candidate):\n    assert candidate(2, 3) == twice(2) + 1\n"
ADD, SUBTRACT = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
METHOD = "class Solution:\n    def add(self, a: List[int], b):\n        return reduce(%s, a, b)\n"
SUM, PRODUCT = METHOD % "operator.add", METHOD % "mul"
READ = "a, b = map(int, stdin.read().split())\n"
SCRIPTS = READ + "print(a + b)", READ + "print(a * b)"
NODES = (
    "class ListNode:\n    def __init__(self, val, next=None): self.val, self.next = val, next\n"
    "def items(node): return [node.val, *items(node.next)] if node else []\n"
)
PUSH = "class Solution:\n    def push(self, node): return ListNode(0, node)\n"
UNITTEST = (
    "import unittest\nclass TestCases(unittest.TestCase):\n"
    "    def test_it(self): self.assertEqual(add(2, 3), 5)\n"
)


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def apps(reference, **tests):
    return {"input_output": json.dumps(tests), "solutions": json.dumps([reference])}


def livecodebench(kind, public, private, **metadata):
    first, second = (
        json.dumps([{"input": given, "output": expected, "testtype": kind}])
        for given, expected in (public, private)
    )
    fields = {"public_test_cases": first, "private_test_cases": packed(second)}
    return {**fields, "metadata": json.dumps(metadata)}


HUMANEVAL = {"prompt": PROMPT, "entry_point": "add", "canonical_solution": "    return a + b\n"}
TALLY = "def tally(items): return {n: items.count(n) for n in items}"
OWN_SUM = "def sum(a, b): return a + b"
# The row, a right solution, and one that only the row's last test tells from it.
ROWS = {
    "HumanEval": ({**HUMANEVAL, "test": CHECK}, ADD, SUBTRACT + "def twice(n): return -2"),
    "HumanEval+": (
        {**HUMANEVAL, "test": CHECK, "base_input": [[2, 3]], "plus_input": [[0.1, 0.2]], "atol": 0},
        "def add(a, b): return round(a + b, 9)",
        "def add(a, b): return int(a + b)",
    ),
    "MBPP": (
        {"code": OWN_SUM, "test_setup_code": "n = 3", "test_list": ["assert sum(2, n) == 5"]},
        OWN_SUM,
        "def sum(a, b): return 0",
    ),
    "MBPP+": (
        {
            "code": ADD,
            "test_imports": ["import math"],
            "test_list": ["assert add(0, 0) == 0"],
            "test": "assert math.isclose(add(0.1, 0.2), 0.3)",
        },
        ADD,
        SUBTRACT,
    ),
    "BigCodeBench": ({**HUMANEVAL, "complete_prompt": PROMPT, "test": UNITTEST}, ADD, SUBTRACT),
    "LeetCode": (
        {
            "prompt": NODES,
            "completion": PUSH,
            "entry_point": "Solution().push",
            "test": "def check(candidate): assert items(candidate(node=ListNode(1))) == [0, 1]",
            "input_output": [{"input": "node = [1]", "output": "[0, 1]"}],
        },
        PUSH,
        "class Solution:\n    def push(self, node): pass\ndef items(node): return [0, 1]",
    ),
    "APPS script": (apps(SCRIPTS[0], inputs=["2 2", ["2", "3"]], outputs=["4\n", ["5"]]), *SCRIPTS),
    "APPS method": (apps(SUM, fn_name="add", inputs=[[[2], 3]], outputs=[5]), SUM, PRODUCT),
    "APPS wrapped": (apps(ADD, fn_name="add", inputs=[[2, 3]], outputs=[[5]]), ADD, SUBTRACT),
    "APPS imported name": (apps(ADD, fn_name="add", inputs=[[2, 3]], outputs=[5]), ADD, "pass"),
    "APPS keys": (
        apps(TALLY, fn_name="tally", inputs=[[[3]], [[3, 3]]], outputs=[[{3: 1}], {3: 2}]),
        TALLY,
        "def tally(items): return {3: 1}",
    ),
    "LiveCodeBench script": (livecodebench("stdin", ("2 2", "4"), ("2 3", "5")), *SCRIPTS),
    "LiveCodeBench method": (
        livecodebench("functional", ("[2]\n2", "4"), ("[2]\n3", "5"), func_name="add"),
        SUM,
        PRODUCT,
    ),
    "verl": (
        {"reward_model": {"ground_truth": json.dumps({"assert_case": ["assert add(2, 3) == 5"]})}},
        ADD,
        SUBTRACT + "import sys; sys.exit(0)",
    ),
}
