"""python -m server.contest CASES VERL: scores accepted solutions through the real clients.

CASES is a .jsonl.gz, each row a `solution` with `cases` of `stdin` and `stdout`. VERL is verl's
utils/reward_score/sandbox_fusion/utils.py. Neither is shipped. verl then scores them again while a
third of the rollouts, each a different program, loop for ever.
"""

import gzip
import importlib.util
import json
import math
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import sandbox_fusion

from server import Server

AT_ONCE = 64
LOOP = "n = {}\nwhile n >= 0: n = n % 7 + 1"


def same_tokens(text, expected):
    def same(ours, theirs):
        try:
            return ours == theirs or math.isclose(
                float(ours), float(theirs), rel_tol=1e-6, abs_tol=1e-6
            )
        except ValueError:
            return False

    ours, theirs = text.split(), expected.split()
    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def main(cases_path, verl_path):
    spec = importlib.util.spec_from_file_location("verl_utils", verl_path)
    spec.loader.exec_module(verl := importlib.util.module_from_spec(spec))
    with gzip.open(cases_path) as lines:
        tasks = [json.loads(line) for line in lines]
    pairs = [(task["solution"], case) for task in tasks for case in task["cases"]]
    places = threading.Semaphore(AT_ONCE)

    def with_client(pair):
        request = sandbox_fusion.RunCodeRequest(
            code=pair[0], language="python", stdin=pair[1]["stdin"]
        )
        reply = sandbox_fusion.run_code(request, server.url, max_attempts=1)
        return reply.run_result.stdout if reply.status == "Success" else reply.message

    def with_verl(task):
        inputs, outputs = ([case[key] for case in task["cases"]] for key in ("stdin", "stdout"))
        url, cases = server.url + "/run_code", {"inputs": inputs, "outputs": outputs}
        return verl.check_correctness(url, cases, task["solution"], concurrent_semaphore=places)[0]

    with Server() as server, ThreadPoolExecutor(AT_ONCE) as threads:
        printed = list(threads.map(with_client, pairs))
        scores = [score for scores in threads.map(with_verl, tasks) for score in scores]
        rollouts, started = [], time.monotonic()
        for number, task in enumerate(tasks):
            rollouts += [task] + [task | {"solution": LOOP.format(number)}] * (number % 2)
        crowded, looping = [], Counter()
        for rollout, given in zip(rollouts, threads.map(with_verl, rollouts), strict=True):
            crowded += given if rollout in tasks else []
            looping.update([] if rollout in tasks else given)
        seconds, restarts = time.monotonic() - started, server.metric("stepbox_restarts_total")
    expected = [case["stdout"] for _, case in pairs]
    right = sum(map(same_tokens, printed, expected))
    # verl compares exactly, so it fails a right answer that is spaced or rounded otherwise.
    exact = [
        ours.rstrip("\n") == theirs.rstrip("\n")
        for ours, theirs in zip(printed, expected, strict=True)
    ]
    for (source, _), ours, theirs in zip(pairs, printed, expected, strict=True):
        if not same_tokens(ours, theirs):
            print(f"{source[:60]!r}... gave {ours[:300]!r}")
    print(f"sandbox-fusion: {right} of {len(pairs)} right by tokens, {sum(exact)} exactly")
    print(f"verl: {scores.count(True)} passed, {scores.count(False)} differed, of {len(scores)}")
    wrong = [(n, ours) for n, ours in enumerate(crowded) if ours != scores[n]]
    print(f"among loops ({seconds:.0f} s, {restarts:.0f} restarts) these changed: {wrong}")
    print(f"the loops' cases (-3 is a timeout, -1 three 504s): {dict(looping)}")
    return right != len(pairs) or scores != exact or bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
