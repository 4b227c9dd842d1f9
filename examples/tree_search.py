"""A best-first search over edits to a file, with a checkpoint for each state that is worth keeping.

    python examples/tree_search.py

The model is a script, so it needs no key: replace `propose_edits`.
"""

import heapq
import itertools

import stepbox

SOURCE = """\
def median(values):
    ordered = values
    middle = len(ordered) // 2
    return ordered[middle]
"""
SETUP = """\
import runpy
from pathlib import Path

CASES = [([1, 2, 3], 2), ([3, 1, 2], 2), ([1, 2, 3, 4], 2.5), ([4, 1, 3, 2], 2.5)]
history = []

def edit(old, new):
    file = Path("stats.py")
    file.write_text(file.read_text().replace(old, new))
    history.append(new)

def passed():
    median = runpy.run_path("stats.py")["median"]
    return sum(median(list(values)) == wanted for values, wanted in CASES)
"""
ALL_TESTS = 4


def propose_edits(source: str) -> list[tuple[str, str]]:
    """What a model might try. One of them never ends, and one makes things worse."""
    edits = [
        ("middle = len(ordered) // 2", "middle = 0\n    while ordered: middle += 1"),
        ("len(ordered) // 2", "len(ordered) - 1"),
        ("return ordered[middle]", "return (ordered[middle] + ordered[~middle]) / 2"),
        ("ordered = values", "ordered = sorted(values)"),
    ]
    return [(old, new) for old, new in edits if old in source]


def search(session: stepbox.Session) -> bool:
    """Leaves the session in a state that passes, if it finds one."""
    order = itertools.count()
    frontier = [(-session.run("passed()").value, next(order), session.checkpoint())]
    while frontier:
        negated_score, _, state = heapq.heappop(frontier)
        session.restore(state)
        for old, new in propose_edits(session.read_file("stats.py").decode()):
            result = session.run(f"edit({old!r}, {new!r})\npassed()")
            outcome = (
                f"{result.value} of {ALL_TESTS} tests pass" if result.ok else result.error.kind
            )
            print(f"{new.splitlines()[-1].strip()}: {outcome}")
            if result.value == ALL_TESTS:
                return True
            if result.ok and result.value > -negated_score:
                heapq.heappush(frontier, (-result.value, next(order), session.checkpoint()))
            session.restore(state)  # Takes the edit back, in the file and in `history`.
        state.discard()
    return False


def main() -> None:
    with stepbox.Session(limits=stepbox.Limits(timeout=1)) as session:
        session.write_file("stats.py", SOURCE)
        session.run(SETUP).raise_for_error()
        if search(session):
            print(f"\nAfter {len(session.get_variable('history'))} edits:")
            print(session.read_file("stats.py").decode())


if __name__ == "__main__":
    main()
