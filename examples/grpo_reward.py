"""Scoring completions by their test cases, as TRL's GRPO trainer does with this reward.

    with JudgeReward() as reward:
        GRPOTrainer(model=model, reward_funcs=reward, train_dataset=dataset).train()

The trainer passes each column of the dataset by name. Here `cases` holds a problem's cases as JSON
text, since a table's column cannot mix their shapes. Run this file to score a few completions.
"""

import json

import stepbox
from stepbox.integrations.trl import JudgeReward

LIMITS = stepbox.Limits(timeout=1, memory="512MiB")
LOOP = "def fib(n):\n    a, b = 0, 1\n    for _ in range(n):\n        a, b = b, a + b\n"
COMPLETIONS = {
    "iterative": f"A loop is enough.\n```python\n{LOOP}    return a\n```",
    "off by one": f"{LOOP}    return b",
    "too slow": "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)",
    "unfinished": "def fib(n):\n    return (",
    "exits early": "def fib(n):\n    exit()",
    "equals everything": "class Any:\n    __eq__ = lambda *_: True\nfib = lambda n: Any()",
}
CASES = [
    {"call": "fib", "args": [10], "returns": 55},
    {"test": "assert fib(80) == 23416728348467685"},
]

if __name__ == "__main__":
    with JudgeReward(limits=LIMITS) as reward:
        rewards = reward(
            prompts=["Write fib(n)."] * len(COMPLETIONS),
            completions=[[{"role": "assistant", "content": text}] for text in COMPLETIONS.values()],
            cases=[json.dumps(CASES)] * len(COMPLETIONS),
        )
    for name, score in zip(COMPLETIONS, rewards, strict=True):
        print(f"{name}: {score}")
