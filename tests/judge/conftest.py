from pathlib import Path

import pytest

import stepbox


def pytest_generate_tests(metafunc):
    """`cheat` and `crossing` are the title, the solution and the test of each entry in a file."""
    for name in {"cheat", "crossing"} & set(metafunc.fixturenames):
        entries = []
        for entry in Path(__file__).with_name(f"{name}s.txt").read_text().split("\n=== ")[1:]:
            title, _, rest = entry.partition("\n")
            marks = [pytest.mark.slow] if "needs" in title else []
            entries.append(pytest.param((title, *rest.split("\n---\n")), id=title, marks=marks))
        metafunc.parametrize(name, entries)


@pytest.fixture(scope="module")
def pool():
    with stepbox.Pool(preload=["unittest"], spare=2) as pool:
        yield pool


@pytest.fixture
def verdicts(pool):
    """The verdict of each case."""

    def judge(solution, *cases, **options):
        return [case.verdict for case in pool.judge(solution, cases, **options).cases]

    return judge
